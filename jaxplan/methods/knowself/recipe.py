"""KnowSelf from start to end.

1. Label each step of the expert's episodes, on tasks that the agent has not trained on. As in the
   paper, a step is fast if the agent is right, slow if it is right on second thought, and
   knowledgeable otherwise. By outcome, it is knowledgeable if an entry improves the episode.
2. Write rules from the agent's failures, unless the environment or a file has the knowledge.
3. Mark each turn with the tokens of its situation, and train on the marked turns by SFT.
4. Pair each turn that this agent gets wrong with the marked one, and train on the pairs by RPO.
"""

import collections
import random
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from jaxplan import AgentRecipe, Environment, Model, Stage, StageTrainConfig, with_situation_tokens
from jaxplan.analysis.plots import png
from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.data.layouts import Record, parse_example
from jaxplan.data.readers import read_examples
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.agent import stored_agent
from jaxplan.methods.knowself.config import KnowSelfConfig
from jaxplan.methods.knowself.controls import STAGES, Controls
from jaxplan.methods.knowself.exposure import write_exposure
from jaxplan.methods.knowself.knowledge_source import KnowledgeSource
from jaxplan.methods.knowself.lens import LENS_DATA, write_awareness, write_lens
from jaxplan.methods.knowself.plots import lookups_figure
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rollouts import OutcomeRollouts, Rollouts
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES
from jaxplan.pipeline.config import TINY
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import gathered
from jaxplan.rollout.tasks import some_tasks

PARTS = ("labels", "rethink", "writer", "selector")
_LOOKS_AGAIN = 0.1  # Beside a new query, how often the warm start looks an old one up again.


class KnowSelfRecipe(AgentRecipe):
    config: KnowSelfConfig
    final_model = "knowself"

    def stages(self) -> list[Stage]:
        controls, may_branch = Controls(self), self.config.knowself.labels != "expert"
        reading = _keys("reading_share", "writer", "selector", "encoder", "score_rule") * may_branch
        probing = _keys("rethink", "second_tries", "exact_match", "follow_rate", "passes")
        probing += _keys("branches", "price", "fresh_share", "lenient_match")
        probing += _keys("skip_unreadable", "probe_examples", "first_step_guide")
        writing = _keys("writer", "selector", "encoder", "cases_per_type", "max_rules")
        marking = _keys("help", "aware_share", "score_")
        data = {name: f"data/{name}.jsonl" for name in ("warm", "expert", "probes", "turns")}
        return [
            Stage(
                "expert",
                self._demonstrate,
                reads=reading,
                makes=[data["warm"], data["expert"], *["knowledge"] * may_branch],
            ),
            Stage.training("warm", self._warm_start, reads=["warm."], when=self.probed_model),
            Stage("probe", self._probed, reads=probing, makes=[data["probes"]]),
            Stage("rules", self._write_rules, reads=writing, makes=["knowledge"]),
            Stage("turns", self._mark_turns, reads=marking, makes=[data["turns"]]),
            Stage.training("knowself_sft", self._stage_1, reads=["stage1."]),
            Stage(
                "negatives",
                self._collect_pairs,
                reads=_keys("round_tasks", "recoveries", "pairs"),
                makes=["data/negatives.jsonl", "data/pairs.jsonl"],
            ),
            Stage.training(
                "knowself",
                self._stage_2,
                reads=["rpo.", "stage2.", "knowself.rounds", "knowself.overlap"],
                makes=["data/negatives_*.jsonl"],
            ),
            *controls.baselines(),
            *(
                Stage.evaluation(run, partial(self._test, run), after=[run], reads=["agent."])
                for run in STAGES
            ),
            *controls.variants(),
            Stage("plot", self._plot, makes=["plots/lookups.png"], when=may_branch),
            Stage(
                "lens",
                self._lens,
                after=["knowself"],
                makes=["data/lens_*", "lens/knowself.*", "plots/exposure.*"],
            ),
            Stage(
                "awareness",
                self._measure_awareness,
                after=["lens"],
                reads=["lens.awareness"],
                makes=["data/awareness_*.jsonl", "lens/awareness.*"],
                when=self.config.lens.awareness,
            ),
        ]

    def check(self) -> None:
        super().check()
        own, (warm, probed) = self.config.knowself, self.split_tasks(self.config.expert.warm_share)
        if not probed or (not warm and (self.probed_model or self.config.model.source == TINY)):
            raise InputError("expert.warm_share must leave tasks for the warm start and the probe.")
        self.knowledge.check()
        if (self._by_outcome or own.always_control) and not self.knowledge.is_given:
            raise InputError(
                "Labels by outcome and the run `always` need knowledge from the start. Set "
                "knowself.rules to a file, or knowself.writer=environment for an environment that "
                "has a `knowledge` method."
            )
        if self._by_outcome and not (warm and self.demonstrations.can_stray):
            raise InputError(
                "Labels by outcome need the environment's own expert, and a warm start in which "
                "the agent learns to read. Set expert.warm_share, and drop any expert.data."
            )
        if own.first_step_guide or own.pairs == "episodes":
            self._check_that_games_can_be_played()
        if self.config.lens.split:
            self.held_out_tasks(self.make_env(), self.config.lens.split)

    def _check_that_games_can_be_played(self) -> None:
        fix = "set knowself.pairs=steps and knowself.first_step_guide=false."
        if self._by_outcome or self.knowledge.origin == "environment":
            raise InputError(f"With labels by outcome or a knowledge base for each task, {fix}")
        try:
            self.demonstrations.playable(self.expert_tasks, self.make_env())
        except InputError as error:
            raise InputError(f"{error} Or {fix}") from None

    def fingerprints(self) -> dict[str, str]:
        path = self.config.knowself.rules
        own = {"rules": files.sha256(files.absolute(path))} if path else {}
        return super().fingerprints() | own

    def _demonstrate(self) -> None:
        """The agent is probed on games that it has not trained on, or nearly every step is fast."""
        warm, probed = self.split_tasks(self.config.expert.warm_share)
        if self._by_outcome:  # The warm start can already look things up.
            self.knowledge.store()
            share = self.config.knowself.reading_share
            for data, tasks, first in (("warm", warm, share), ("expert", probed, 0)):
                specs = list(map(DemonstrationSpec, tasks))
                self.rollouts.read(specs, data, first=first, again=first * _LOOKS_AGAIN)
        else:
            if warm:
                self.demonstrate("warm", warm)
            self.demonstrate("expert", probed)

    def _warm_start(self) -> None:
        # A word of a query joins no phrase, so that it has one token wherever it is copied from.
        queries = (q for row in self.workdir.read_data("warm") for q in row.get("queries", ()))
        model = self.model_for(
            "warm", self._likely_texts(), {w for q in queries for w in q.split()}
        )
        model = self.with_markers(model) if self._by_outcome else model
        # An episode too long for the context is better found now than after the warm start.
        self.trainer.examples(model, read_examples(self.workdir.data("expert")))
        self.fit("warm", model, self.examples(model, "warm"), self.config.warm)

    def _probed(self) -> list[ProbedEpisode]:
        specs = self.specs(self._split_for_stages()[0], self.config.knowself.passes)
        return self.rollouts.probe(partial(self.engine, self.probed_model), specs, "probes")

    def _write_rules(self) -> None:
        episodes = self._probed()
        counts = collections.Counter(label.situation for e in episodes for label in e.labels)
        logger.info(f"  labels: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        if not counts["knowledgeable"]:
            logger.warning("The probe found no step that needs knowledge, so the agent won't ask.")
        if not self._by_outcome:
            self.knowledge.store(episodes)

    def _mark_turns(self) -> None:
        own = self.config.knowself

        def taught(episode: ProbedEpisode) -> ProbedEpisode:
            is_aware = random.Random(f"aware {episode.task}").random() < own.aware_share
            return training_data.with_help(episode, own.help if is_aware else "none")

        self.rollouts.mark(list(map(taught, self._probed())), "turns")

    def _stage_1(self) -> None:
        model = self.with_markers(self.to_train(self.probed_model))
        self.fit("knowself_sft", model, self.examples(model, "turns", "turns"), self.config.stage1)

    def _collect_pairs(self) -> None:
        self.workdir.write_data("pairs", self._pairs(partial(self.engine, "knowself_sft"), 1))

    def _stage_2(self) -> None:
        """More than one round is iterative RPO: the agent so far gives the next round's pairs."""

        def roll_out(model: Model, number: int) -> list[Record]:
            if pairs := self._pairs(partial(self.loader.engine, model), number):
                return [parse_example(row, f"a pair of round {number}") for row in pairs]
            logger.warning(f"No step went wrong, so round {number} repeats the first's pairs.")
            return read_examples(self.workdir.data("pairs"))

        model = self.to_train("knowself_sft")
        rounds = self.config.knowself.model_dump(include={"rounds", "overlap"})
        if not self.workdir.read_data("pairs"):
            logger.warning("The stage-1 agent got no step wrong, so stage 2 leaves it as it is.")
            unchanged = StageTrainConfig(steps=1, learning_rate=0)
            return self.fit("knowself", model, self.examples(model, "turns", "turns"), unchanged)
        pairs = self.examples(model, "pairs", "pairs")
        self.fit("knowself", model, pairs, self.config.stage2, roll_out=roll_out, **rounds)

    def _test(self, run: str) -> None:
        parts: dict[str, Any] = self.config.knowself.model_dump(include=set(PARTS))
        parts["labels"] = "outcome" if self._by_outcome else "expert"
        parts["writer"] = self.knowledge.origin
        self.evaluate(run, self.agent(stored_agent, run), ("warm", "knowself_sft", run), **parts)

    def _plot(self) -> None:
        figure = lookups_figure(self.workdir.results())
        files.write_bytes(self.workdir.plots / "lookups.png", png(figure))

    def _lens(self) -> None:
        """It reads steps that no model has trained on, labelled as the training steps were."""
        source = self.demonstrations
        split = self.held_out_split if source.can_stray else source.held_out
        specs = self.specs(self.held_out_tasks(source.make_env(), split))
        episodes = self.rollouts.probe(
            partial(self.engine, self.probed_model), specs, "lens_probes"
        )
        self.rollouts.mark(episodes, LENS_DATA)
        write_lens(self.workdir, None, self.loader, self.config.train.packing)
        if self._by_outcome:
            marked = map(ProbedEpisode.from_json, self.workdir.read_data(LENS_DATA))
            write_exposure(self.workdir, marked, STAGES, self.engine, self.limits)

    def _measure_awareness(self) -> None:
        steps = {run: self.rollouts.assess(partial(self.engine, run), run) for run in STAGES}
        write_awareness(self.workdir, steps)

    @property
    def probed_model(self) -> str | None:
        return "warm" if self.config.expert.warm_share else None

    @property
    def held_out_recordings(self) -> int:
        return self.config.lens.episodes

    @property
    def held_out_split(self) -> str:
        return self.config.lens.split or self.splits[0]

    def held_out_tasks(self, env: Environment, split: str) -> list[str]:
        return some_tasks(env, split, self.config.lens.episodes)

    def with_markers(self, model: Model) -> Model:
        return with_situation_tokens(model, special=self.config.knowself.special_markers)

    def won(self, data: str) -> list[str]:
        return [row["task"] for row in self.workdir.read_data(data)]

    def specs(self, tasks: Sequence[str], passes: int = 1) -> list[DemonstrationSpec]:
        seeds = range(self.config.seed * passes, (self.config.seed + 1) * passes)
        slip_rate = self.config.knowself.slip_rate
        return [DemonstrationSpec(task, seed, slip_rate) for seed in seeds for task in tasks]

    @cached_property
    def knowledge(self) -> KnowledgeSource:
        return KnowledgeSource(
            config=self.config.knowself,
            folder=self.workdir.knowledge,
            teacher=self.teacher,
            make_env=self.demonstrations.make_env,
            make_players_env=self.make_env,
            tasks=self.expert_tasks,
            seed=self.config.seed,
        )

    @cached_property
    def rollouts(self) -> Rollouts:
        return (OutcomeRollouts if self._by_outcome else Rollouts)(
            workdir=self.workdir,
            config=self.config.knowself,
            playing=self.config.eval,
            source=self.demonstrations,
            make_env=self.make_env,
            knowledge=self.knowledge,
        )

    def _pairs(self, make_engine: Any, round_number: int) -> list[dict[str, Any]]:
        return self.rollouts.pairs(
            make_engine, self.specs(self._split_for_stages()[1]), round_number
        )

    def _split_for_stages(self) -> tuple[list[str], list[str]]:
        """The tasks of stage 1, and the fresh ones that stage 2 has if it labels by outcome."""
        tasks = self.won("expert")
        fresh = int(self.config.knowself.fresh_share * len(tasks)) if self._by_outcome else 0
        kept = max(1, len(tasks) - fresh)
        return tasks[:kept], tasks[kept:]

    def _likely_texts(self) -> list[str]:
        if self.config.model.source != TINY:  # Any other model has its tokenizer.
            return []
        specs = self.specs(self.won("warm")[:TOKENIZER_EPISODES])
        make_env = guarded(self.demonstrations.make_env, self.limits)
        label = "episodes for the tokenizer"
        return gathered(
            lambda spec: training_data.likely_texts(make_env(), spec), specs, label, self.limits
        )

    @property
    def _by_outcome(self) -> bool:
        labels = self.config.knowself.labels
        return labels == "outcome" or (labels == "auto" and self.knowledge.origin == "environment")


def _keys(*names: str) -> list[str]:
    return [f"knowself.{name}" for name in names]
