"""What the recipes that train an agent share, which is what puts their methods on equal terms."""

import functools
import itertools
import random
import statistics
from collections.abc import Collection, Iterable, Sequence

from jaxplan.core.checks import check_all
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Agent, Environment, MakeEnvironment
from jaxplan.core.records import Episode, History, Message
from jaxplan.data.examples import Examples
from jaxplan.model.model import Model
from jaxplan.pipeline.agent_config import AgentConfig, ExploringConfig
from jaxplan.pipeline.expert_data import DemonstrationSource, demonstration_source
from jaxplan.pipeline.recipe import Recipe
from jaxplan.pipeline.sections import StageTrainConfig
from jaxplan.pipeline.stages import Stage
from jaxplan.pipeline.training import train_settings
from jaxplan.rollout.demonstrate import store_demonstrations
from jaxplan.rollout.episodes import Tasks, play_for_data, read_episodes
from jaxplan.rollout.metrics import scored
from jaxplan.rollout.tasks import of_types, shuffled_tasks, some_tasks
from jaxplan.train.loop import steps_for_tokens

TOKENIZER_EPISODES = 500
_MOST_HELD_OUT = 0.1


class AgentRecipe(Recipe):
    """A recipe that learns from an expert. It also tests the environment's scripted agents."""

    config: AgentConfig

    def check(self) -> None:
        check_all(super().check, lambda: self.expert_tasks)

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"train": self.demonstrations.fingerprint}

    def teaching_env(self) -> MakeEnvironment:
        return self.demonstrations.make_env

    @property
    def tuning_tasks(self) -> Tasks:
        """The tasks that settings are chosen on, which no model trains on."""
        return {}

    @property
    def held_out_recordings(self) -> int:
        """How many trajectories of `expert.data` the recipe wants kept out of training."""
        return 0

    @functools.cached_property
    def demonstrations(self) -> DemonstrationSource:
        tested, config = [*self.splits, *self.tuning_tasks], self.config
        return demonstration_source(
            config.expert.data, config.data, self.make_env, tested, self.held_out_recordings
        )

    @functools.cached_property
    def expert_tasks(self) -> list[str]:
        env, expert = self.demonstrations.make_env(), self.config.expert
        tasks = self.training_tasks(env, expert.tasks)
        if len(tasks) < (expert.tasks or 0):
            logger.warning(f"expert.tasks is {expert.tasks}, and there are only {len(tasks)}.")
        practice = env.practice_tasks(round(expert.practice * len(tasks)))
        if expert.practice and not practice:
            logger.warning(f"{env.name} makes no practice tasks, so expert.practice has no effect.")
        tasks = [*tasks, *of_types(env, practice, expert.task_types)]
        random.Random(self.config.seed).shuffle(tasks)
        return tasks

    def training_tasks(self, env: Environment, count: int | None) -> list[str]:
        """Picks the same training tasks for every method, and none that settings are chosen on."""
        tuning = set(self.tuning_tasks.get("train", ()))
        tuning |= self.demonstrations.recordings_of(tuning)
        tasks = shuffled_tasks(env, "train", self.config.expert.task_types)
        chosen = set([task for task in tasks if task not in tuning][:count])
        return [task for task in env.tasks("train") if task in chosen]

    def split_tasks(self, warm_share: float) -> tuple[list[str], list[str]]:
        """The expert's tasks for the warm start, and the rest."""
        warm = round(warm_share * len(self.expert_tasks))
        return self.expert_tasks[:warm], self.expert_tasks[warm:]

    def demonstrate(self, data: str = "expert", tasks: Sequence[str] | None = None) -> None:
        """Stores the episodes that the expert wins as `data`, by default on all of its tasks."""
        tasks, path = self.expert_tasks if tasks is None else tasks, self.workdir.data(data)
        store_demonstrations(self.demonstrations.make_env, tasks, path, self.limits)

    def demonstrated(self, data: str = "expert") -> dict[str, History]:
        rows = self.workdir.read_data(data)
        return {row["task"]: list(map(Message.from_json, row["messages"])) for row in rows}

    def model_for(self, data: str, texts: Iterable[str] = (), apart: Collection[str] = ()) -> Model:
        """`model.source`. A tiny model's tokenizer is made from `data` and further `texts`."""
        own = (message.content for chat in self.demonstrated(data).values() for message in chat)
        return self.new_model("warm", itertools.chain(own, texts), apart)

    def warm_start(
        self, data: str = "expert", texts: Iterable[str] = (), apart: Collection[str] = ()
    ) -> None:
        """Trains the checkpoint `warm` from `model.source`, by plain SFT."""
        model = self.model_for(data, texts, apart)
        self.fit("warm", model, self.examples(model, data), self.config.warm)

    def match_tokens(
        self, stage: str, model: Model, examples: Examples, others: Iterable[str]
    ) -> None:
        """Trains a baseline by plain SFT, for as many tokens as the other stages took."""
        settings = train_settings(self.config.train, self.config.seed)
        steps = steps_for_tokens(examples, settings, self.tokens(others))
        self.fit(stage, model, examples, StageTrainConfig(steps=steps))

    def _all_stages(self) -> list[Stage]:
        return self.stages() + [
            Stage.evaluation(name, functools.partial(self.evaluate, name, agent), after=())
            for name, agent in self.make_env().baselines().items()
        ]


class ExploringRecipe(AgentRecipe):
    """A recipe whose agent also plays training tasks, and that chooses a setting by playing."""

    config: ExploringConfig

    @functools.cached_property
    def tuning_tasks(self) -> Tasks:
        env, types = self.make_env(), self.config.expert.task_types
        split, count = self.config.eval.tuning_split, self.config.eval.tuning_episodes
        if split == "train":
            tasks = shuffled_tasks(env, split, types)
            return {split: tasks[-max(1, min(count, int(_MOST_HELD_OUT * len(tasks)))) :]}
        if split in (self.splits[-1], env.splits[-1], *env.other_tests):
            raise InputError(
                f"eval.tuning_split is {split}, which is the test. Give a seen split, or train to "
                "hold out some training tasks."
            )
        return {split: some_tasks(env, split, count, types)}

    @functools.cached_property
    def playable(self) -> dict[str, str]:
        """For each of the expert's tasks, the one in the environment that an agent can play."""
        return self.demonstrations.playable(self.expert_tasks, self.make_env())

    def explore(self, data: str, agent: Agent, tasks: Iterable[str]) -> None:
        """Plays training tasks, and stores the episodes as `data`."""
        episodes = play_for_data(
            self.make_env,
            agent,
            {"train": list(dict.fromkeys(tasks))},
            max_steps=self.config.eval.exploration_steps or self.config.eval.max_steps,
            limits=self.limits,
            path=self.workdir.data(data),
        )
        logger.info(f"  won {sum(e.success for e in episodes)} of {len(episodes)} training tasks")

    def explored(self, data: str) -> dict[str, Episode]:
        """The episodes by task. A task that was left out for an error has none."""
        return {episode.task: episode for episode in scored(read_episodes(self.workdir.data(data)))}

    def tune(self, run: str, agent: Agent) -> None:
        """Plays a run on the tasks that settings are chosen on."""
        self.evaluate(run, agent, tasks=self.tuning_tasks, tuning=True)

    def tuned_reward(self, run: str) -> float:
        """The mean over the run's rows, of which a mixture of environments has several."""
        rows = [row for row in self.workdir.results() if row["name"] == run]
        weights = [row["episodes"] - row["errors"] for row in rows]
        return statistics.fmean([row["reward"] for row in rows], weights)
