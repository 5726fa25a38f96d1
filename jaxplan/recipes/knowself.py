"""KnowSelf from start to end, beside a `base` agent that gets as many training tokens."""

import collections
import dataclasses
import functools
import itertools
import random
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Environment
from jaxplan.core.records import Conversation
from jaxplan.data.examples import Examples
from jaxplan.data.layouts import Record, parse_example
from jaxplan.data.readers import read_examples
from jaxplan.envs import environment_maker
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.knowledge import save_knowledge
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rules import RuleWriter, build_rules, load_rules
from jaxplan.methods.knowself.writers import InducedWriter, LlmWriter
from jaxplan.model.model import Model
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.recipes import evaluation, models, training
from jaxplan.recipes.expert_data import teaching
from jaxplan.recipes.knowself_rollouts import Rollouts
from jaxplan.recipes.lens import LENS_DATA, write_lens
from jaxplan.recipes.stage_models import StageModels
from jaxplan.recipes.workdir import Stage, Workdir
from jaxplan.rollout.demonstrate import Script, demonstrate
from jaxplan.rollout.episodes import some_tasks
from jaxplan.rollout.jobs import wait_for
from jaxplan.train.loop import steps_for_tokens
from jaxplan.train.metrics import MetricsLog

# `control` has KnowSelf's episodes, recoveries and all, but none of its situation tokens.
_BASELINE_DATA = {"base": "expert", "control": "probes"}
_DATASET_KINDS = {"turns": "turns", "pairs": "pairs"}  # The rest are trajectories.
_TOKENIZER_EPISODES = 500


class KnowSelfRecipe:
    final_model = "knowself"

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        self._config, self._how = config, config.knowself
        self._make_env = environment_maker(config.env, data_dir)
        env = self._make_env()
        self._test_tasks = {
            split: some_tasks(env, split, config.eval.episodes) for split in config.eval.splits
        }
        self._teaching = teaching(config, self._make_env, held_out=config.lens.episodes)
        tasks = _training_tasks(self._teaching.make_env(), config.expert)
        random.Random(config.seed).shuffle(tasks)
        # The agent is probed on games that it has not trained on, or nearly every step is fast.
        warm = round(config.expert.warm_share * len(tasks))
        self._warm_tasks, self._probe_tasks = tasks[:warm], tasks[warm:]
        self._probed_stage = "warm" if warm else None
        if not self._probe_tasks or (config.model.source == models.TINY and not self._warm_tasks):
            raise InputError("expert.warm_share must leave tasks for the warm start and the probe.")
        if config.train.loss:
            raise InputError("This recipe has its own losses. train.loss is for `sft` and `rpo`.")
        self._teacher = models.teacher(config)
        self._given_rules = self._how.rules and load_rules(files.absolute(self._how.rules))
        if self._given_rules and self._how.selector == "trained":
            raise InputError("A file of rules can't train a selector. Set knowself.selector=bm25.")
        writer = None if self._given_rules else self._how.writer
        if self._teacher is None and "llm" in (writer, self._how.selector):
            raise InputError("An `llm` writer or selector needs a teacher. Set teacher.url.")
        if config.model.source != models.TINY:
            models.check_model(config.model.source, config)

    def fingerprints(self) -> dict[str, str]:
        hashes = {split: self._make_env().fingerprint(split) for split in self._test_tasks}
        if self._how.rules:
            hashes["rules"] = files.sha256(files.absolute(self._how.rules))
        start = models.fingerprint(self._config.model.source)
        return hashes | {"train": self._teaching.fingerprint, "model": start}

    def stages(self, workdir: Workdir) -> list[Stage]:
        self._workdir, self._models = workdir, StageModels(workdir, self._config)
        self._rollouts = Rollouts(workdir, self._config, self._teaching, self._teacher)
        baselines = ["base", "control"] if self._how.control else ["base"]
        runs = [*baselines, "knowself_sft", "knowself"]
        return [
            ("expert", self._demonstrate),
            *([("warm", self._warm_start)] if self._warm_tasks else []),
            ("probe", self._probed),
            ("rules", lambda: hosts.on_lead(self._build_knowledge)),
            ("turns", self._write_turns),
            ("knowself_sft", self._stage_1),
            ("negatives", self._collect_negatives),
            ("knowself", self._stage_2),
            *((run, functools.partial(self._train_baseline, run)) for run in baselines),
            *((f"eval_{run}", functools.partial(self._evaluate, run)) for run in runs),
            *evaluation.baseline_stages(workdir, self._make_env, self._test_tasks, self._config),
            ("lens", self._lens),
        ]

    def _demonstrate(self) -> None:
        for name, tasks in (("warm", self._warm_tasks), ("expert", self._probe_tasks)):
            if tasks:
                won = demonstrate(self._teaching.make_env, [Script(task) for task in tasks])
                rows = (chat.to_json() | {"task": script.task} for script, chat in won.items())
                files.write_jsonl(self._workdir.data(name), rows)

    def _warm_start(self) -> None:
        records = read_examples(self._workdir.data("warm"))
        scripts = self._scripts(self._won("warm")[:_TOKENIZER_EPISODES], passes=1)
        texts = itertools.chain(
            (m.content for r in records if isinstance(r, Conversation) for m in r.messages),
            training_data.likely_texts(self._teaching.make_env, scripts),
        )
        model = models.starting_model(
            self._config.model.source, self._config, texts, self._workdir.checkpoint("warm")
        )
        # An episode too long for the context is better found now than after the warm start.
        training.examples_for(model, read_examples(self._workdir.data("expert")), self._config)
        self._fit("warm", model, "warm", self._config.warm)

    def _probed(self) -> list[ProbedEpisode]:
        return self._probe(self._scripts(self._won("expert"), self._how.passes), "probes")

    def _build_knowledge(self) -> None:
        episodes, how = self._probed(), self._how
        counts = collections.Counter(label.situation for e in episodes for label in e.labels)
        logger.info(f"  labels: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        writer: RuleWriter = InducedWriter()
        if how.writer == "llm" and self._teacher:
            writer = LlmWriter(self._teacher)
        rules = self._given_rules or wait_for(
            build_rules(
                episodes, writer, cases_per_type=how.cases_per_type, max_rules=how.max_rules
            )
        )
        folder = self._workdir.knowledge
        save_knowledge(folder, rules, episodes, selector=how.selector, seed=self._config.seed)

    def _write_turns(self) -> None:
        self._rollouts.mark(self._probed(), "turns")

    def _stage_1(self) -> None:
        self._fit(
            "knowself_sft",
            with_situation_tokens(self._models.to_train(self._probed_stage)),
            "turns",
        )

    def _collect_negatives(self) -> None:
        if not (pairs := self._rollouts.pairs(lambda: self._models.engine("knowself_sft"), 1)):
            raise JaxplanError("The stage-1 agent got no step wrong, so stage 2 has no pairs.")
        files.write_jsonl(self._workdir.data("pairs"), pairs)

    def _stage_2(self) -> None:
        """More than one round is iterative RPO: the agent so far gives the next round's pairs."""

        def roll_out(model: Model, number: int) -> list[Record]:
            pairs = self._rollouts.pairs(lambda: models.engine(model, self._config), number)
            if not pairs:
                logger.warning(f"No step went wrong, so round {number} repeats the first's pairs.")
                return read_examples(self._workdir.data("pairs"))
            return [parse_example(row, f"a pair of round {number}") for row in pairs]

        reference, section = self._models.to_train("knowself_sft"), self._config.stage2
        self._fit(
            "knowself", reference, "pairs", section, rounds=self._how.rounds, roll_out=roll_out
        )

    def _train_baseline(self, run: str) -> None:
        """Plain SFT from the probed model, for as many tokens as KnowSelf's two stages take."""
        config, model = self._config, self._models.to_train(self._probed_stage)
        examples, how = self._examples(model, _BASELINE_DATA[run]), training.settings(config)
        steps = steps_for_tokens(examples, how, self._tokens("knowself_sft", "knowself"))
        how = dataclasses.replace(how, steps=steps)
        self._models.keep(run, training.fit(self._workdir, run, model, examples, config, how))

    def _evaluate(self, run: str) -> None:
        method = "plain" if run in _BASELINE_DATA else "knowself"
        agent = self._rollouts.agent(method, self._models.engine(run))
        stages = {"warm", run} | ({"knowself_sft"} if method == "knowself" else set())
        details: dict[str, Any] = {"training_tokens": self._tokens(*stages)}
        if method == "knowself":
            details |= {role: self._how[role] for role in ("rethink", "writer", "selector")}
            details |= {"writer": "file"} if self._given_rules else {}
        evaluation.record_run(
            self._workdir, run, agent, self._make_env, self._test_tasks, self._config, details
        )

    def _lens(self) -> None:
        """On steps that no model has trained on, labelled as the training steps were."""
        env, split = self._teaching.make_env(), self._teaching.held_out
        tasks = some_tasks(env, split, self._config.lens.episodes)
        self._rollouts.mark(self._probe(self._scripts(tasks, passes=1), "lens_probes"), LENS_DATA)
        write_lens(self._workdir, None, self._config)

    def _won(self, name: str) -> list[str]:
        return [row["task"] for row in files.read_jsonl(self._workdir.data(name))]

    def _scripts(self, tasks: Sequence[str], passes: int) -> list[Script]:
        seeds = range(self._config.seed * passes, (self._config.seed + 1) * passes)
        return [Script(task, seed, self._how.slip_rate) for seed in seeds for task in tasks]

    def _probe(self, scripts: Sequence[Script], name: str) -> list[ProbedEpisode]:
        return self._rollouts.probe(lambda: self._models.engine(self._probed_stage), scripts, name)

    def _fit(
        self, name: str, model: Model, data: str, section: ConfigDict | None = None, **rounds: Any
    ) -> None:
        config, how = self._config, training.settings(self._config, section)
        examples = self._examples(model, data)
        self._models.keep(
            name, training.fit(self._workdir, name, model, examples, config, how, **rounds)
        )

    def _examples(self, model: Model, data: str) -> Examples:
        kind = _DATASET_KINDS.get(data, "trajectories")
        records = training.stage_records(self._workdir, data, kind, self._config)
        return training.examples_for(model, records, self._config)

    def _tokens(self, *stages: str) -> int:
        return sum(int(MetricsLog(self._workdir.path, stage).total("tokens")) for stage in stages)


def _training_tasks(env: Environment, expert: ConfigDict) -> list[str]:
    tasks, wanted = some_tasks(env, "train", expert.tasks), expert.get("practice", 0)
    practice = env.practice_tasks(round(wanted * len(tasks)))
    if wanted and not practice:
        logger.warning(f"{env.name} makes no practice tasks, so expert.practice has no effect.")
    return [*tasks, *practice]
