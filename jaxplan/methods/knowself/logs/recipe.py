"""KnowSelf from logs and a handbook.

1. A short warm start learns the logs' form and to read an entry. Their facts are changed in it.
2. A step needs the entry that most raises the logged turn's log-probability, if that is enough.
   With an environment, the entry must also improve the episode.
3. Stage 1 learns to ask at those steps, mostly on copies whose facts are changed.
4. Stage 2 learns by RPO from the steps of fresh copies that the stage-1 agent gets wrong.
"""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from jaxplan import InputError, Model, Recipe, Stage, StageTrainConfig, with_situation_tokens
from jaxplan.core import turns
from jaxplan.core.config import flatten
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation
from jaxplan.core.rows import Row
from jaxplan.core.waiting import wait_for
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Examples
from jaxplan.data.forest import forest_size
from jaxplan.data.readers import counted
from jaxplan.methods.knowself.config import KnowSelfSection
from jaxplan.methods.knowself.knowledge import index_named, save_knowledge
from jaxplan.methods.knowself.logs import outcomes, sizing
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.config import LogsConfig
from jaxplan.methods.knowself.logs.labels import Candidates, Labeller, Need
from jaxplan.methods.knowself.logs.logbook import closed, steps_of
from jaxplan.methods.knowself.logs.runs import Runs
from jaxplan.methods.knowself.logs.sources import Sources
from jaxplan.methods.knowself.logs.training_data import Lesson, collect_pairs
from jaxplan.methods.knowself.logs.variations import Variations, lexicon_of
from jaxplan.methods.knowself.outcomes import Branches
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import SearchSelector
from jaxplan.rollout.episodes import Tasks
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import run_jobs

HISTORY_WEIGHT = 0.5

_WARM_LOGS, _WARM_SHARE, _READING_SHARE = 320, 0.35, 0.5
_PAIR_LOGS, _PAIR_SHARE = 160, 0.15
_LOGS_AT_ONCE, _LOGS_REPLAYED, _LOOKUP_TOKENS = 8, 5, 20
_SCORING = PackingConfig(row_tokens=0, lengths=(1024, 4096, 8192))


class LogsRecipe(Recipe):
    config: LogsConfig
    final_model = "knowself"

    def stages(self) -> list[Stage]:
        data = {name: [f"data/{name}*.jsonl"] for name in ("warm", "worths", "labels", "turns")}
        return [
            Stage("handbook", self._store_handbook, makes=["knowledge"]),
            Stage.training("warm", self._warm_start, reads=["warm."], makes=data["warm"]),
            Stage("labels", self._label, makes=[*data["worths"], *data["labels"]]),
            Stage.training("knowself_sft", self._stage_1, reads=["stage1."], makes=data["turns"]),
            Stage(
                "negatives", self._collect_pairs, makes=["data/negatives.jsonl", "data/pairs.jsonl"]
            ),
            Stage.training("knowself", self._stage_2, reads=["rpo.", "stage2."]),
            *Runs(self).stages(),
        ]

    def check(self) -> None:
        self.config.check()
        super().check()
        self.selector_on(self.sources.rules[:1])
        if self.config.env:
            self._check_replay()
        self._size()

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | self.sources.fingerprints

    @cached_property
    def test_tasks(self) -> Tasks:
        return super().test_tasks if self.config.env else {}

    @cached_property
    def sources(self) -> Sources:
        source, spec = self.loader.located(self.config.model.source or "")
        env = self.make_env() if self.config.env else None
        return Sources.read(self.config, source.chat(), spec.config.context, env)

    def selector_on(self, rules: Sequence[Rule]) -> SearchSelector:
        own = self.config.logs
        return SearchSelector(rules, index_named(own.selector, own.encoder), HISTORY_WEIGHT)

    def handbook_agent(self, stage: str | None) -> HandbookAgent:
        return HandbookAgent(
            *(self.engine(stage), self.selector_on(self.sources.rules), self.sources.layout),
            max_tokens=self.config.eval.max_tokens,
            parse_action=self.make_env().parse_action if self.config.env else turns.whole_action,
        )

    def needs(self, name: str = "labels") -> list[list[Need]]:
        return [[Need(**need) for need in row["needs"]] for row in self.workdir.read_data(name)]

    def variations(self, needs: Sequence[Sequence[Need]]) -> Variations:
        labelled = list(zip(self.sources.training, needs, strict=True))
        return Variations(labelled, self.sources.texts, self._lexicon)

    def examples_of(self, name: str, model: Model, lessons: Iterable[Lesson]) -> Examples:
        """Stores the lessons' rows as data. Those of one lesson go into one forest."""
        rows = [(n, row) for n, lesson in enumerate(lessons) for row in lesson.rows(model.chat)]
        self.workdir.write_data(name, (row.to_json() for _, row in rows))
        return dataclasses.replace(self.examples(model, name), episodes=[n for n, _ in rows])

    def _size(self) -> None:
        """A run that resumes keeps the sizes that it began with, on whatever machine."""
        config, logs = self.config, self.sources.training
        _, spec = self.loader.located(config.model.source or "")
        chat, steps = self.sources.chat, sum(len(steps_of(log)) for log in logs)
        whole = [np.array(chat.prompt(closed(log.messages), log.tools)) for log in logs]
        batches = (
            whole[n : n + _LOGS_AT_ONCE // 2] for n in range(0, len(whole), _LOGS_AT_ONCE // 2)
        )
        tokens = sum(map(forest_size, batches)) + _LOOKUP_TOKENS * steps
        values = sizing.sized(config, spec, len(logs), tokens, max(map(len, whole)))
        if self.workdir.exists():
            stored = flatten(self.workdir.description()["config"])
            values = {key: stored.get(key, value) for key, value in values.items()}
        self.configure(config := config.changed(values))
        minutes = (config.logs.copies or 1) * tokens / sizing.tokens_per_second(spec) / 60
        weights = f"LoRA of rank {config.lora.rank}" if config.lora.rank else "all the weights"
        labels = f"outcome in {config.env}" if config.env else "log-probability"
        logger.info(
            "Plan\n"
            f"  Handbook: {len(self.sources.rules):,} entries, found by {config.logs.selector}\n"
            f"  Logs: {len(logs):,} to train on, with {counted(steps, 'step')}, and "
            f"{counted(len(self.sources.held_out), 'task')} held out\n  Labels: by {labels}\n"
            f"  Model: {spec.config.weights / 1e6:,.1f} million weights, with {weights} "
            f"trained at a rate of {config.stage1.learning_rate:g}\n"
            f"  Stage 1: each log {counted(config.logs.copies or 1, 'time')}, in batches of "
            f"{config.stage1.batch_size}, for about {counted(math.ceil(minutes), 'minute')}. The "
            "whole run takes about five times as long."
        )

    def _store_handbook(self) -> None:
        own = self.config.logs
        how = {"selector": own.selector, "encoder": own.encoder}
        save_knowledge(
            self.workdir.knowledge,
            self.sources.rules,
            (),
            seed=self.config.seed,
            history_weight=HISTORY_WEIGHT,
            **how,
        )
        self.sources.layout.save(self.workdir.knowledge)

    def _warm_start(self) -> None:
        """It reads each step's likeliest entry half of the time, and so doesn't learn when to."""
        logs, rng = self.sources.training, random.Random(f"warm {self.config.seed}")
        guesses = [[self._candidates(log, step)[0] for step in steps_of(log)] for log in logs]
        count = min(_WARM_LOGS, math.ceil(_WARM_SHARE * len(logs) * (self.config.logs.copies or 1)))
        lessons = [
            dataclasses.replace(
                each, needs=[n for n in each.needs if rng.random() < _READING_SHARE]
            )
            for each in self._lessons(guesses, count, 1.0, rng)
        ]
        model = with_situation_tokens(self.to_train(None))
        self.fit("warm", model, self.examples_of("warm", model, lessons), self.config.warm)

    def _label(self) -> None:
        agent, sources = self.handbook_agent("warm"), self.sources
        label = Labeller(
            agent.engine.model,
            sources.texts,
            self._candidates,
            _SCORING,
            self.config.logs.least_worth,
        )

        async def job(logs: Sequence[Conversation]) -> Row:
            return {"logs": [[dataclasses.asdict(need) for need in own] for own in label(logs)]}

        logs = [*sources.training, *sources.held_out]
        groups = [logs[n : n + _LOGS_AT_ONCE] for n in range(0, len(logs), _LOGS_AT_ONCE)]
        limits, path = self.limits.one_at_a_time(), self.workdir.data("worths")
        rows = run_jobs(job, groups, label="groups of logs", limits=limits, path=path)
        found = [{"needs": own} for row in rows for own in row["logs"]]
        self.workdir.write_data("labels_held_out", found[len(sources.training) :])
        if self.config.env:
            self._label_by_outcome(agent, found[: len(sources.training)])
        else:
            self.workdir.write_data("labels", found[: len(sources.training)])
        needs, steps = self.needs(), sum(len(steps_of(log)) for log in sources.training)
        entries = {need.entry for own in needs for need in own}
        logger.info(
            f"  {sum(map(len, needs)):,} of {steps:,} steps need one of {len(entries):,} entries"
        )
        if not entries:
            logger.warning("No entry makes a logged turn likelier, so the agent won't ask.")

    def _label_by_outcome(self, agent: HandbookAgent, rows: Sequence[Row]) -> None:
        make_env, defaults = guarded(self.make_env, self.limits), KnowSelfSection()
        check = outcomes.OutcomeCheck(agent, Branches(make_env, defaults.price, defaults.branches))

        async def job(item: tuple[Conversation, str | None, Row]) -> Row:
            log, task, row = item
            won = task and await outcomes.replayed(log, task, self.sources.layout, make_env)
            if not (won and won.success):
                return row | {"replayed": False}
            needs = await check(log, [Need(**need) for need in row["needs"]], won)
            return {"needs": list(map(dataclasses.asdict, needs)), "replayed": True}

        items = list(zip(self.sources.training, self._tasks, rows, strict=True))
        limits = dataclasses.replace(self.limits.fitted_to(self.make_env()), max_errors=0)
        rows = run_jobs(
            job, items, label="branches", limits=limits, path=self.workdir.data("labels")
        )
        if others := sum(not row["replayed"] for row in rows):
            logger.warning(
                f"{others:,} of {len(rows):,} logs are on no training task of {self.config.env}, "
                "or don't win there again. Those are labelled by log-probability alone."
            )

    def _stage_1(self) -> None:
        count = len(self.sources.training) * (self.config.logs.copies or 1)
        rng = random.Random(f"stage 1 {self.config.seed}")
        lessons = self._lessons(self.needs(), count, self.config.logs.varied_share, rng)
        model = self.to_train("warm")
        self.fit(
            "knowself_sft", model, self.examples_of("turns", model, lessons), self.config.stage1
        )

    def _collect_pairs(self) -> None:
        agent, logs = self.handbook_agent("knowself_sft"), len(self.sources.training)
        count = min(_PAIR_LOGS, math.ceil(_PAIR_SHARE * logs * (self.config.logs.copies or 1)))
        lessons = list(
            self._lessons(self.needs(), count, 1.0, random.Random(f"pairs {self.config.seed}"))
        )

        async def job(lesson: Lesson) -> Row:
            own = dataclasses.replace(
                agent, selector=self.selector_on(lesson.handbook(self.sources.rules))
            )
            return {"pairs": [pair.to_json() for pair in await collect_pairs(lesson, own)]}

        path = self.workdir.data("negatives")
        rows = run_jobs(job, lessons, label="logs", limits=self.limits, path=path)
        self.workdir.write_data("pairs", pairs := [pair for row in rows for pair in row["pairs"]])
        logger.info(f"  {counted(len(pairs), 'pair')}")

    def _stage_2(self) -> None:
        model = self.to_train("knowself_sft")
        if self.workdir.read_data("pairs"):
            return self.fit(
                "knowself", model, self.examples(model, "pairs", "pairs"), self.config.stage2
            )
        logger.info("  the stage-1 agent got no step wrong, so stage 2 leaves it as it is")
        unchanged = StageTrainConfig(steps=1, learning_rate=0)
        return self.fit("knowself", model, self.examples(model, "warm"), unchanged)

    def _lessons(
        self, needs: Sequence[Sequence[Need]], count: int, varied_share: float, rng: random.Random
    ) -> Iterator[Lesson]:
        """So many copies of the training logs, which take turns."""
        logs, texts, variations = self.sources.training, self.sources.texts, self.variations(needs)
        order = rng.sample(range(len(logs)), len(logs))
        for n in itertools.islice(itertools.cycle(order), count):
            lesson = Lesson.of(logs[n], needs[n], texts)
            varied = lesson.varied(variations, rng) if rng.random() < varied_share else lesson
            yield varied if varied.length(self.sources.chat) <= self.sources.room else lesson

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self.selector_on(self.sources.rules), self.config.logs.candidates)

    @cached_property
    def _lexicon(self) -> list[str]:
        return lexicon_of(self.sources.chat)

    @cached_property
    def _tasks(self) -> list[str | None]:
        return outcomes.tasks_of(self.sources.training, self.make_env())

    def _check_replay(self) -> None:
        placed = [(log, t) for log, t in zip(self.sources.training, self._tasks, strict=True) if t]
        if not placed:
            raise InputError(
                f"No log is on a training task of {self.config.env}. Name each log's task under "
                '"task", or drop --env.'
            )
        replay = partial(
            outcomes.replayed,
            layout=self.sources.layout,
            make_env=guarded(self.make_env, self.limits),
        )
        episodes = [wait_for(replay(log, task)) for log, task in placed[:_LOGS_REPLAYED]]
        if not any(episode.success for episode in episodes):
            raise outcomes.not_won(placed[0][0], episodes[0])
