"""KnowSelf from start to end, beside a `base` agent that gets as many training tokens."""

import collections
import functools
import random
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import logger
from jaxplan.core.waiting import wait_for
from jaxplan.data.layouts import Record, parse_example
from jaxplan.data.readers import read_examples
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.knowledge import save_knowledge
from jaxplan.methods.knowself.lens import LENS_DATA, write_awareness, write_lens
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rollouts import Rollouts
from jaxplan.methods.knowself.rules import RuleWriter, build_rules, load_rules
from jaxplan.methods.knowself.writers import InducedWriter, LlmWriter
from jaxplan.model.model import Model
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.pipeline import models, training
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES, AgentRecipe
from jaxplan.pipeline.workdir import Stage
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import gathered
from jaxplan.rollout.metrics import summarise
from jaxplan.rollout.tasks import some_tasks

# `control` has KnowSelf's episodes, recoveries and all, but none of its situation tokens.
_BASELINE_DATA = {"base": "expert", "control": "probes"}
_STAGES = ("knowself_sft", "knowself")


class KnowSelfRecipe(AgentRecipe):
    final_model = "knowself"

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        super().__init__(config, data_dir, held_out=config.lens.episodes)
        self._how, tasks = config.knowself, self.expert_tasks
        # The agent is probed on games that it has not trained on, or nearly every step is fast.
        warm = round(config.expert.warm_share * len(tasks))
        self._warm_tasks, self._probe_tasks = tasks[:warm], tasks[warm:]
        self._probed_stage = "warm" if warm else None
        if not self._probe_tasks or (config.model.source == models.TINY and not self._warm_tasks):
            raise InputError("expert.warm_share must leave tasks for the warm start and the probe.")
        self._given_rules = self._how.rules and load_rules(files.absolute(self._how.rules))
        if self._given_rules and self._how.selector == "trained":
            raise InputError("A file of rules can't train a selector. Set knowself.selector=bm25.")
        writer = None if self._given_rules else self._how.writer
        if self.teacher is None and "llm" in (writer, self._how.selector):
            raise InputError("An `llm` writer or selector needs a teacher. Set teacher.url.")

    def fingerprints(self) -> dict[str, str]:
        rules = {"rules": files.sha256(files.absolute(self._how.rules))} if self._how.rules else {}
        return super().fingerprints() | rules

    def own_stages(self) -> list[Stage]:
        self._rollouts = Rollouts(self.workdir, self.config, self.teaching, self.teacher)
        baselines = [run for run in _BASELINE_DATA if self._how[run]]
        runs = [*baselines, *_STAGES]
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
            *([("eval_random", self._ask_at_random)] if self._how.random_control else []),
            *self.scripted_stages(),
            ("lens", self._lens),
            *([("awareness", self._measure_awareness)] if self.config.lens.awareness else []),
        ]

    def _demonstrate(self) -> None:
        for name, tasks in (("warm", self._warm_tasks), ("expert", self._probe_tasks)):
            if tasks:
                self.demonstrate(name, tasks)

    def _warm_start(self) -> None:
        model = self.new_model("warm", self._likely_texts())
        # An episode too long for the context is better found now than after the warm start.
        training.examples_for(model, read_examples(self.workdir.data("expert")), self.config)
        self.fit("warm", model, self.examples(model, "warm"), self.config.warm)

    def _likely_texts(self) -> list[str]:
        if self.config.model.source != models.TINY:  # Any other model has its tokenizer.
            return []
        scripts = self._scripts(self._won("warm")[:TOKENIZER_EPISODES], passes=1)
        make_env = guarded(self.teaching.make_env)
        return gathered(
            lambda script: training_data.likely_texts(make_env(), script),
            scripts,
            "episodes for the tokenizer",
        )

    def _probed(self) -> list[ProbedEpisode]:
        return self._probe(self._scripts(self._won("expert"), self._how.passes), "probes")

    def _build_knowledge(self) -> None:
        episodes, how = self._probed(), self._how
        counts = collections.Counter(label.situation for e in episodes for label in e.labels)
        logger.info(f"  labels: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        writer: RuleWriter = InducedWriter()
        if how.writer == "llm" and self.teacher:
            writer = LlmWriter(self.teacher)
        rules = self._given_rules or wait_for(
            build_rules(
                episodes, writer, cases_per_type=how.cases_per_type, max_rules=how.max_rules
            )
        )
        folder = self.workdir.knowledge
        save_knowledge(folder, rules, episodes, selector=how.selector, seed=self.config.seed)

    def _write_turns(self) -> None:
        def taught(episode: ProbedEpisode) -> ProbedEpisode:
            is_aware = random.Random(f"aware {episode.task}").random() < self._how.aware_share
            return training_data.with_help(episode, self._how.help if is_aware else "none")

        self._rollouts.mark(list(map(taught, self._probed())), "turns")

    def _stage_1(self) -> None:
        model = with_situation_tokens(self.models.to_train(self._probed_stage))
        self.fit("knowself_sft", model, self.examples(model, "turns", "turns"), self.config.stage1)

    def _collect_negatives(self) -> None:
        if not (pairs := self._rollouts.pairs(lambda: self.models.engine("knowself_sft"), 1)):
            raise JaxplanError("The stage-1 agent got no step wrong, so stage 2 has no pairs.")
        files.write_jsonl(self.workdir.data("pairs"), pairs)

    def _stage_2(self) -> None:
        """More than one round is iterative RPO: the agent so far gives the next round's pairs."""

        def roll_out(model: Model, number: int) -> list[Record]:
            pairs = self._rollouts.pairs(lambda: models.engine(model, self.config), number)
            if not pairs:
                logger.warning(f"No step went wrong, so round {number} repeats the first's pairs.")
                return read_examples(self.workdir.data("pairs"))
            return [parse_example(row, f"a pair of round {number}") for row in pairs]

        reference, rounds = self.models.to_train("knowself_sft"), self._how.rounds
        pairs = self.examples(reference, "pairs", "pairs")
        self.fit("knowself", reference, pairs, self.config.stage2, rounds=rounds, roll_out=roll_out)

    def _train_baseline(self, run: str) -> None:
        model = self.models.to_train(self._probed_stage)
        examples = self.examples(model, _BASELINE_DATA[run])
        self.match_tokens(run, model, examples, _STAGES)

    def _evaluate(self, run: str) -> None:
        if run in _BASELINE_DATA:
            return self.evaluate(run, self.agent("plain", run), ("warm", run))
        parts: dict[str, Any] = {
            role: self._how[role] for role in ("rethink", "writer", "selector")
        }
        parts |= {"writer": "file"} if self._given_rules else {}
        self.evaluate(run, self.agent("knowself", run), ("warm", "knowself_sft", run), **parts)

    def _ask_at_random(self) -> None:
        """The final agent, made to ask as often as it did on the last split, and else barred."""
        played, last = read_episodes(self.workdir.episodes("knowself")), self.config.eval.splits[-1]
        rate = summarise([each for each in played if each.split == last])["knowledge_rate"]
        agent = self.agent("knowself", "knowself", knowledge_rate=rate)
        self.evaluate("random", agent, ("warm", *_STAGES))

    def _measure_awareness(self) -> None:
        steps = {
            run: self._rollouts.assess(functools.partial(self.models.engine, run), run)
            for run in _STAGES
        }
        write_awareness(self.workdir, steps)

    def _lens(self) -> None:
        """On steps that no model has trained on, labelled as the training steps were."""
        env, split = self.teaching.make_env(), self.teaching.held_out
        tasks = some_tasks(env, split, self.config.lens.episodes)
        self._rollouts.mark(self._probe(self._scripts(tasks, passes=1), "lens_probes"), LENS_DATA)
        write_lens(self.workdir, None, self.config)

    def _won(self, name: str) -> list[str]:
        return [row["task"] for row in files.read_jsonl(self.workdir.data(name))]

    def _scripts(self, tasks: Sequence[str], passes: int) -> list[DemonstrationSpec]:
        seeds = range(self.config.seed * passes, (self.config.seed + 1) * passes)
        return [
            DemonstrationSpec(task, seed, self._how.slip_rate) for seed in seeds for task in tasks
        ]

    def _probe(self, scripts: Sequence[DemonstrationSpec], name: str) -> list[ProbedEpisode]:
        return self._rollouts.probe(lambda: self.models.engine(self._probed_stage), scripts, name)
