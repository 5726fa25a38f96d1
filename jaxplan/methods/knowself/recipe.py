"""KnowSelf from start to end, beside a `base` agent that gets as many training tokens.

1. Probe the agent at each step of the expert's episodes. The step is fast if the agent is right,
   slow if it is right on second thought, and knowledgeable otherwise.
2. Write rules from its failures, and mark each turn with the tokens of its situation.
3. Train on the marked turns by SFT.
4. Pair each turn that this agent gets wrong with the marked one, and train on the pairs by RPO.
"""

import collections
import random
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from jaxplan import AgentRecipe, Model, Stage, plain_agent, with_situation_tokens
from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import logger
from jaxplan.core.waiting import wait_for
from jaxplan.data.layouts import Record, parse_example
from jaxplan.data.readers import read_examples
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.agent import stored_agent
from jaxplan.methods.knowself.config import KnowSelfConfig
from jaxplan.methods.knowself.knowledge import save_knowledge
from jaxplan.methods.knowself.lens import LENS_DATA, write_awareness, write_lens
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.methods.knowself.rollouts import Rollouts
from jaxplan.methods.knowself.rules import Rule, RuleWriter, build_rules, load_rules
from jaxplan.methods.knowself.writers import InducedWriter, LlmWriter
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES
from jaxplan.pipeline.config import TINY
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import gathered
from jaxplan.rollout.metrics import summarise
from jaxplan.rollout.tasks import some_tasks

PARTS = ("rethink", "writer", "selector")
# `control` has KnowSelf's episodes, recoveries and all, but none of its situation tokens.
_BASELINE_DATA = {"base": "expert", "control": "probes"}
_STAGES = ("knowself_sft", "knowself")


class KnowSelfRecipe(AgentRecipe):
    config: KnowSelfConfig
    final_model = "knowself"

    def stages(self) -> list[Stage]:
        own, wanted = self.config.knowself, self.config.knowself.model_dump()
        probing = _keys("rethink", "second_tries", "exact_match", "follow_rate", "passes")
        writing = _keys("writer", "selector", "cases_per_type", "max_rules")
        marking = _keys("help", "aware_share", "score_")
        pairs = ["data/negatives.jsonl", "data/pairs.jsonl"]
        return [
            Stage("expert", self._demonstrate, makes=["data/warm.jsonl", "data/expert.jsonl"]),
            Stage.training("warm", self._warm_start, reads=["warm."], when=self._probed_model),
            Stage("probe", self._probed, reads=probing, makes=["data/probes.jsonl"]),
            Stage(
                "rules",
                lambda: hosts.on_lead(self._write_rules),
                reads=writing,
                makes=["knowledge"],
            ),
            Stage("turns", self._mark_turns, reads=marking, makes=["data/turns.jsonl"]),
            Stage.training("knowself_sft", self._stage_1, reads=["stage1."]),
            Stage("negatives", self._collect_pairs, reads=_keys("round_tasks"), makes=pairs),
            Stage.training(
                "knowself",
                self._stage_2,
                reads=["rpo.", "stage2.", "knowself.rounds"],
                makes=["data/negatives_*.jsonl"],
            ),
            *(
                Stage.training(
                    run,
                    partial(self._train_baseline, run),
                    after=["knowself"],
                    reads=_keys(run),
                    when=wanted[run],
                )
                for run in _BASELINE_DATA
            ),
            *(
                Stage.evaluation(
                    run, partial(self._test_baseline, run), after=[run], when=wanted[run]
                )
                for run in _BASELINE_DATA
            ),
            *(
                Stage.evaluation(run, partial(self._test, run), after=[run], reads=["agent."])
                for run in _STAGES
            ),
            Stage.evaluation(
                "random",
                self._ask_at_random,
                after=["eval_knowself"],
                reads=_keys("random_control"),
                when=own.random_control,
            ),
            Stage("lens", self._lens, after=["knowself"], makes=["data/lens_*", "lens/knowself.*"]),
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
        if not probed or (not warm and (self._probed_model or self.config.model.source == TINY)):
            raise InputError("expert.warm_share must leave tasks for the warm start and the probe.")
        if self._given_rules and own.selector == "trained":
            raise InputError("A file of rules can't train a selector. Set knowself.selector=bm25.")
        if self.teacher is None and "llm" in (None if own.rules else own.writer, own.selector):
            raise InputError("An `llm` writer or selector needs a teacher. Set teacher.url.")

    def fingerprints(self) -> dict[str, str]:
        path = self.config.knowself.rules
        return super().fingerprints() | (
            {"rules": files.sha256(files.absolute(path))} if path else {}
        )

    @property
    def held_out_recordings(self) -> int:
        return self.config.lens.episodes

    def _demonstrate(self) -> None:
        """The agent is probed on games that it has not trained on, or nearly every step is fast."""
        warm, probed = self.split_tasks(self.config.expert.warm_share)
        if warm:
            self.demonstrate("warm", warm)
        self.demonstrate("expert", probed)

    def _warm_start(self) -> None:
        model = self.model_for("warm", self._likely_texts())
        # An episode too long for the context is better found now than after the warm start.
        self.trainer.examples(model, read_examples(self.workdir.data("expert")))
        self.fit("warm", model, self.examples(model, "warm"), self.config.warm)

    def _probed(self) -> list[ProbedEpisode]:
        return self._probe(self._won("expert"), self.config.knowself.passes, "probes")

    def _write_rules(self) -> None:
        episodes, own = self._probed(), self.config.knowself
        counts = collections.Counter(label.situation for e in episodes for label in e.labels)
        logger.info(f"  labels: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        writer: RuleWriter = InducedWriter()
        if own.writer == "llm" and self.teacher:
            writer = LlmWriter(self.teacher)
        limits = {"cases_per_type": own.cases_per_type, "max_rules": own.max_rules}
        rules = self._given_rules or wait_for(build_rules(episodes, writer, **limits))
        folder = self.workdir.knowledge
        save_knowledge(folder, rules, episodes, selector=own.selector, seed=self.config.seed)

    def _mark_turns(self) -> None:
        own = self.config.knowself

        def taught(episode: ProbedEpisode) -> ProbedEpisode:
            is_aware = random.Random(f"aware {episode.task}").random() < own.aware_share
            return training_data.with_help(episode, own.help if is_aware else "none")

        self._rollouts.mark(list(map(taught, self._probed())), "turns")

    def _stage_1(self) -> None:
        model = with_situation_tokens(self.to_train(self._probed_model))
        self.fit("knowself_sft", model, self.examples(model, "turns", "turns"), self.config.stage1)

    def _collect_pairs(self) -> None:
        if not (pairs := self._rollouts.pairs(partial(self.engine, "knowself_sft"), 1)):
            raise JaxplanError("The stage-1 agent got no step wrong, so stage 2 has no pairs.")
        self.workdir.write_data("pairs", pairs)

    def _stage_2(self) -> None:
        """More than one round is iterative RPO: the agent so far gives the next round's pairs."""

        def roll_out(model: Model, number: int) -> list[Record]:
            if pairs := self._rollouts.pairs(partial(self.loader.engine, model), number):
                return [parse_example(row, f"a pair of round {number}") for row in pairs]
            logger.warning(f"No step went wrong, so round {number} repeats the first's pairs.")
            return read_examples(self.workdir.data("pairs"))

        reference, rounds = self.to_train("knowself_sft"), self.config.knowself.rounds
        pairs = self.examples(reference, "pairs", "pairs")
        self.fit("knowself", reference, pairs, self.config.stage2, rounds=rounds, roll_out=roll_out)

    def _train_baseline(self, run: str) -> None:
        model = self.to_train(self._probed_model)
        self.match_tokens(run, model, self.examples(model, _BASELINE_DATA[run]), _STAGES)

    def _test_baseline(self, run: str) -> None:
        self.evaluate(run, self.agent(plain_agent, run), ("warm", run))

    def _test(self, run: str) -> None:
        parts: dict[str, Any] = self.config.knowself.model_dump(include=set(PARTS))
        parts |= {"writer": "file"} if self._given_rules else {}
        self.evaluate(run, self.agent(stored_agent, run), ("warm", "knowself_sft", run), **parts)

    def _ask_at_random(self) -> None:
        """The final agent is made to ask as often as it did on the last split, and else barred."""
        played = read_episodes(self.workdir.episodes("knowself"))
        rate = summarise([each for each in played if each.split == self.splits[-1]])[
            "knowledge_rate"
        ]
        agent = self.agent(stored_agent, "knowself", knowledge_rate=rate)
        self.evaluate("random", agent, ("warm", *_STAGES))

    def _lens(self) -> None:
        """It reads steps that no model has trained on, labelled as the training steps were."""
        source = self.demonstrations
        tasks = some_tasks(source.make_env(), source.held_out, self.config.lens.episodes)
        self._rollouts.mark(self._probe(tasks, 1, "lens_probes"), LENS_DATA)
        write_lens(self.workdir, None, self.loader, self.config.train.packing)

    def _measure_awareness(self) -> None:
        steps = {run: self._rollouts.assess(partial(self.engine, run), run) for run in _STAGES}
        write_awareness(self.workdir, steps)

    def _likely_texts(self) -> list[str]:
        if self.config.model.source != TINY:  # Any other model has its tokenizer.
            return []
        specs = self._specs(self._won("warm")[:TOKENIZER_EPISODES], passes=1)
        make_env, label = (
            guarded(self.demonstrations.make_env, self.limits),
            "episodes for the tokenizer",
        )
        return gathered(
            lambda spec: training_data.likely_texts(make_env(), spec), specs, label, self.limits
        )

    def _won(self, data: str) -> list[str]:
        return [row["task"] for row in self.workdir.read_data(data)]

    def _specs(self, tasks: Sequence[str], passes: int) -> list[DemonstrationSpec]:
        seeds = range(self.config.seed * passes, (self.config.seed + 1) * passes)
        slip_rate = self.config.knowself.slip_rate
        return [DemonstrationSpec(task, seed, slip_rate) for seed in seeds for task in tasks]

    def _probe(self, tasks: Sequence[str], passes: int, data: str) -> list[ProbedEpisode]:
        make_engine = partial(self.engine, self._probed_model)
        return self._rollouts.probe(make_engine, self._specs(tasks, passes), data)

    @property
    def _probed_model(self) -> str | None:
        return "warm" if self.config.expert.warm_share else None

    @cached_property
    def _given_rules(self) -> list[Rule]:
        return load_rules(files.absolute(path)) if (path := self.config.knowself.rules) else []

    @cached_property
    def _rollouts(self) -> Rollouts:
        config = self.config
        return Rollouts(
            self.workdir, config.knowself, config.eval, self.demonstrations, self.teacher
        )


def _keys(*names: str) -> list[str]:
    return [f"knowself.{name}" for name in names]
