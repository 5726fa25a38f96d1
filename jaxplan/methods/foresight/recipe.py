"""Teaches an agent when to simulate, beside agents that get as many training tokens.

1. Train on the expert's episodes by SFT.
2. On new tasks, label a step as needing a simulation if the agent's own plans fail there.
3. Train by SFT on episodes that simulate at just those steps, and then by RPO on its mistakes.
"""

import itertools
import random
import statistics
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from jaxplan import AgentRecipe, InputError, JaxplanError, Stage, with_situation_tokens
from jaxplan.core import images, simulations, turns
from jaxplan.core.progress import logger
from jaxplan.core.rows import Row
from jaxplan.envs.world.learned import transitions
from jaxplan.methods.foresight import training_data
from jaxplan.methods.foresight.agent import stored_agent
from jaxplan.methods.foresight.config import ForesightConfig
from jaxplan.methods.foresight.labels import LabelledEpisode, LabelledStep, Labeller
from jaxplan.methods.foresight.runs import EXACT, Runs
from jaxplan.methods.foresight.voice import Voice
from jaxplan.pipeline import world
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import gathered, run_jobs

_LEARNED = ("learned_sft", "learned")


class ForesightRecipe(AgentRecipe):
    config: ForesightConfig
    final_model = "learned"

    def stages(self) -> list[Stage]:
        pairs = ["data/negatives.jsonl", "data/pairs.jsonl"]
        return [
            Stage("expert", self._demonstrate, makes=["data/expert.jsonl"]),
            Stage.training("warm", self._warm_start, reads=["warm."]),
            Stage("labels", self._label, reads=["foresight.tries"], makes=["data/labels.jsonl"]),
            Stage.training("learned_sft", self._stage_1, makes=["data/turns.jsonl"]),
            Stage("negatives", self._collect_pairs, makes=pairs),
            Stage.training("learned", self._stage_2, reads=["rpo.", "stage2."]),
            *(
                Stage.training(run, partial(self._control, run), makes=[f"data/{run}.jsonl"])
                for run in ("invisible", "normal")
            ),
            Stage.training(
                "world",
                self._learn_world,
                after=["warm"],
                makes=["data/transitions.jsonl"],
                when=self.config.foresight.world_tasks,
            ),
            *Runs(self, self.config.foresight).stages(),
        ]

    def check(self) -> None:
        if self.config.expert.data:
            raise InputError("This recipe checks plans in the environment. Drop expert.data.")
        super().check()
        # The agent is labelled on tasks that it has not trained on.
        self._warm_tasks, self._label_tasks = self.split_tasks(self.config.expert.warm_share)
        if not (self._warm_tasks and self._label_tasks):
            raise InputError(
                "expert.warm_share must leave tasks for the warm start and the labels."
            )
        # What an agent is taught from is true, whatever world model it is tested with.
        self._simulating = guarded(self.with_world_model(mode="normal", **EXACT), self.limits)
        self._guarded = guarded(self.make_env, self.limits)
        world.check_world(self.make_env, self.config.world)
        self._require_text_and_plans()

    def _require_text_and_plans(self) -> None:
        env = self.make_env()
        for name, task in {env.part_for(t).name: t for t in self._label_tasks}.items():
            if images.urls(env.reset(task)):
                raise InputError(
                    f"{name} shows images, and jaxplan trains text models. Set env to its text "
                    "form, or play a vision model with the recipe foresight_study."
                )
            if not simulations.plan_in(env.expert().advise().thought):
                raise InputError(
                    f'The expert of {name} must state its plan, as in "My plan: a; b.", for an '
                    "agent to learn to simulate it. The recipe foresight_study needs no expert."
                )

    def _steps(self, task: str) -> int | None:
        """How many of a task's steps to show. Most of the planning is in the short first one."""
        is_whole = random.Random(f"whole {task}").random() < self.config.foresight.whole_share
        return None if is_whole else 1

    def _demonstrate(self) -> None:
        async def job(task: str) -> Row:
            played = Demonstration(self._guarded(), DemonstrationSpec(task))
            *_, last = itertools.islice(played, self._steps(task))
            return {"messages": [m.to_json() for m in (*last.history, last.turn)], "task": task}

        self._store("expert", job, self._warm_tasks)

    def _warm_start(self) -> None:
        texts = self._likely_texts()
        # No phrase may swallow a board's sign, an action, or what follows a forced opening.
        signs = {word for text in texts for word in text.split() if len(word) == 1}
        actions = {action.split()[-1] for text in texts for action in simulations.plan_in(text)}
        openers = {text.split()[1] for text in texts if text.startswith(f"{turns.THOUGHT} ")}
        self.warm_start("expert", texts, signs | actions | openers)

    def _likely_texts(self) -> list[str]:
        """Simulations like those to come, for a tokenizer that is made before them."""

        async def simulated(task: str) -> Row:
            turn = next(iter(Demonstration(self._guarded(), DemonstrationSpec(task)))).turn
            plan = simulations.plan_in(turn.content)
            wrong = (plan[::-1], plan[1:], plan[:1] * len(plan), plan[:-1])
            episode = LabelledEpisode(task, (LabelledStep(turn, wrong),))
            env = self._simulating()
            chat = await training_data.chat_for(env, episode, training_data.where_needed, 0)
            return {"texts": [m.content.removeprefix(turns.SIMULATION) for m in chat.messages]}

        def predicted(task: str) -> Iterator[str]:
            *_, last = transitions(self._guarded(), task, 0)
            return (message.content for message in last.messages)

        tasks, label = self._warm_tasks[:TOKENIZER_EPISODES], "episodes for the tokenizer"
        rows = run_jobs(simulated, tasks, label=label, limits=self.limits.one_at_a_time())
        texts = [text for row in rows for text in row["texts"]]
        for_world = tasks[: self.config.foresight.world_tasks]
        return texts + gathered(predicted, for_world, label, self.limits)

    def _label(self) -> None:
        voice, own = Voice.of(self.setup(self.engine("warm"))), self.config.foresight
        label = Labeller(voice=voice, tries=own.tries, follow_rate=own.follow_rate)

        async def job(task: str) -> Row:
            spec = DemonstrationSpec(task, self.config.seed)
            return (await label(self._guarded(), spec, self._steps(task))).to_json()

        self._store("labels", job, self._label_tasks)
        probed = [step for episode in self._labelled() for step in episode.steps if step.probed]
        hard = sum(bool(step.failures) for step in probed)
        logger.info(f"  of {len(probed)} steps that need a new plan, {hard} need a simulation")

    def _labelled(self) -> list[LabelledEpisode]:
        return list(map(LabelledEpisode.from_json, self.workdir.read_data("labels")))

    def _write_chats(self, name: str, placement: training_data.Placement) -> None:
        make_env = self._guarded if placement is training_data.nowhere else self._simulating

        async def job(episode: LabelledEpisode) -> Row:
            chat = await training_data.chat_for(make_env(), episode, placement, self.config.seed)
            return chat.to_json()

        self._store(name, job, self._labelled())

    def _stage_1(self) -> None:
        self._write_chats("turns", training_data.where_needed)
        model = with_situation_tokens(self.to_train("warm"), turns.MARKERS)
        self.fit("learned_sft", model, self.examples(model, "turns", "turns"))

    def _collect_pairs(self) -> None:
        agent = self.agent(stored_agent, "learned_sft")

        async def job(episode: LabelledEpisode) -> Row:
            pairs = await training_data.collect_pairs(self._simulating(), episode, agent)
            return {"pairs": [pair.to_json() for pair in pairs]}

        rows = self._store("negatives", job, self._labelled()[: self.config.foresight.pair_tasks])
        if not (pairs := [pair for row in rows for pair in row["pairs"]]):
            raise JaxplanError("The stage-1 agent got no step wrong, so stage 2 has no pairs.")
        logger.info(f"  {len(pairs)} pairs")
        self.workdir.write_data("pairs", pairs)

    def _stage_2(self) -> None:
        model = self.to_train("learned_sft")
        self.fit("learned", model, self.examples(model, "pairs", "pairs"), self.config.stage2)

    def _control(self, run: str) -> None:
        """The same episodes, recoveries and all, with no simulation or as many at random steps."""
        model = self.to_train("warm")
        placement: training_data.Placement = training_data.nowhere
        if run == "normal":
            steps = [step for episode in self._labelled() for step in episode.steps]
            placement = training_data.at_random(statistics.fmean(bool(s.failures) for s in steps))
            model = with_situation_tokens(model, turns.MARKERS)
        self._write_chats(run, placement)
        self.match_tokens(run, model, self.examples(model, run), _LEARNED)

    def _learn_world(self) -> None:
        tasks, seed = self._warm_tasks[: self.config.foresight.world_tasks], self.config.seed
        chats = gathered(
            lambda task: transitions(self._guarded(), task, seed), tasks, "episodes", self.limits
        )
        self.workdir.write_data("transitions", (chat.to_json() for chat in chats))
        model = self.to_train("warm")
        self.fit("world", model, self.examples(model, "transitions"), self.config.warm)

    def _store(
        self, name: str, job: Callable[[Any], Awaitable[Row]], items: Sequence[Any]
    ) -> list[Row]:
        limits, path = self.limits.fitted_to(self.make_env()), self.workdir.data(name)
        return run_jobs(job, items, label=f"episodes for {name}", limits=limits, path=path)
