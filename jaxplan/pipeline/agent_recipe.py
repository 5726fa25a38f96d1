"""What the recipes that train an agent share, which is what puts their methods on equal terms."""

import itertools
import random
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Agent, Environment
from jaxplan.core.records import Episode, History, Message
from jaxplan.data.examples import Examples
from jaxplan.model.model import Model
from jaxplan.pipeline import agents, evaluation, models, training
from jaxplan.pipeline.base import Recipe
from jaxplan.pipeline.expert_data import teaching
from jaxplan.pipeline.stage_models import StageModels
from jaxplan.pipeline.workdir import Stage, Workdir
from jaxplan.rollout.demonstrate import store_demonstrations
from jaxplan.rollout.episodes import at_once, play_for_data, read_episodes
from jaxplan.rollout.metrics import scored
from jaxplan.rollout.tasks import of_types, shuffled_tasks, some_tasks
from jaxplan.train.loop import steps_for_tokens
from jaxplan.train.metrics import MetricsLog

TOKENIZER_EPISODES = 500
_MOST_HELD_OUT = 0.1


class AgentRecipe(Recipe):
    """A model is named for its stage."""

    final_model: str

    def __init__(self, config: ConfigDict, data_dir: str | None, *, held_out: int = 0) -> None:
        super().__init__(config, data_dir)
        self.test_on(config.eval.splits)
        self.tuning_tasks = _tuning_tasks(self.make_env(), config.eval, config.expert.task_types)
        self.teaching = teaching(config, self.make_env, held_out=held_out)
        self.expert_tasks = self._expert_tasks()
        if config.train.loss:
            raise InputError("This recipe has its own losses. train.loss is for `sft` and `rpo`.")
        self.teacher = self.servers.teacher
        if config.model.source != models.TINY:
            models.check_model(config.model.source, config)

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"train": self.teaching.fingerprint}

    def stages(self, workdir: Workdir) -> list[Stage]:
        self.models = StageModels(workdir, self.config)
        return super().stages(workdir)

    def training_tasks(self, env: Environment, count: int | None) -> list[str]:
        """The same for every method. None is one that settings are chosen on."""
        tuning = set(self.tuning_tasks.get("train", ()))
        tuning |= self.teaching.recordings_of(tuning)
        tasks = shuffled_tasks(env, "train", self.config.expert.task_types)
        chosen = set([task for task in tasks if task not in tuning][:count])
        return [task for task in env.tasks("train") if task in chosen]

    def demonstrate(self, name: str, tasks: Sequence[str]) -> None:
        store_demonstrations(self.teaching.make_env, tasks, self.workdir.data(name))

    def demonstrated(self, name: str) -> dict[str, History]:
        rows = files.read_jsonl(self.workdir.data(name))
        return {row["task"]: list(map(Message.from_json, row["messages"])) for row in rows}

    def new_model(self, data: str, texts: Iterable[str] = (), apart: Collection[str] = ()) -> Model:
        """`model.source`. A tiny model's tokenizer is made from `data` and further `texts`."""
        own = (message.content for chat in self.demonstrated(data).values() for message in chat)
        source, folder = self.config.model.source, self.workdir.checkpoint("warm")
        return models.starting_model(
            source, self.config, itertools.chain(own, texts), folder, apart
        )

    def examples(self, model: Model, data: str, kind: str = "trajectories", **how: Any) -> Examples:
        records = training.stage_records(self.workdir, data, kind, self.config)
        return training.examples_for(model, records, self.config, **how)

    def fit(
        self, name: str, model: Model, examples: Examples, section: Mapping[str, Any], **more: Any
    ) -> None:
        how = training.settings(self.config, section)
        trained = training.fit(self.workdir, name, model, examples, self.config, how, **more)
        self.models.keep(name, trained)

    def match_tokens(
        self, name: str, model: Model, examples: Examples, stages: Iterable[str]
    ) -> None:
        """Plain SFT, for as many tokens as those stages took."""
        steps = steps_for_tokens(examples, training.settings(self.config), self.tokens(stages))
        self.fit(name, model, examples, {"steps": steps})

    def tokens(self, stages: Iterable[str]) -> int:
        return sum(int(MetricsLog(self.workdir.path, s).total("tokens")) for s in set(stages))

    def agent(self, method: str, stage: str | None, **options: Any) -> Agent:
        return agents.make_agent(method, self.setup(self.models.engine(stage), **options))

    def explore(self, name: str, method: str, stage: str | None, tasks: Iterable[str]) -> None:
        """Plays training tasks, and stores the episodes as data."""
        episodes = play_for_data(
            self.make_env,
            self.agent(method, stage),
            {"train": list(dict.fromkeys(tasks))},
            max_steps=self.config.eval.exploration_steps or self.config.eval.max_steps,
            concurrency=at_once(self.make_env, self.config.eval.concurrency),
            path=self.workdir.data(name),
        )
        logger.info(f"  won {sum(e.success for e in episodes)} of {len(episodes)} training tasks")

    def explored(self, name: str) -> dict[str, Episode]:
        """By task. One that was left out for an error has no episode."""
        return {episode.task: episode for episode in scored(read_episodes(self.workdir.data(name)))}

    def evaluate(self, run: str, agent: Agent, stages: Iterable[str], **details: Any) -> None:
        """`stages` are those that trained the agent."""
        details = {"training_tokens": self.tokens(stages)} | details
        evaluation.record_run(
            self.workdir, run, agent, self.make_env, self.test_tasks, self.config, details
        )

    def tune(self, run: str, agent: Agent) -> None:
        """A run on the tasks that settings are chosen on."""
        evaluation.record_run(
            self.workdir,
            run,
            agent,
            self.make_env,
            self.tuning_tasks,
            self.config,
            {"tuning": True},
        )

    def tuned_reward(self, run: str) -> float:
        """A mixture of environments has a row for each."""
        rows = [row for row in self.workdir.results() if row["name"] == run]
        weights = [row["episodes"] - row["errors"] for row in rows]
        return statistics.fmean([row["reward"] for row in rows], weights)

    def scripted_stages(self) -> list[Stage]:
        return evaluation.baseline_stages(self.workdir, self.make_env, self.test_tasks, self.config)

    def _expert_tasks(self) -> list[str]:
        env, expert = self.teaching.make_env(), self.config.expert
        tasks, wanted = self.training_tasks(env, expert.tasks), expert.practice
        if len(tasks) < (expert.tasks or 0):
            logger.warning(f"expert.tasks is {expert.tasks}, and there are only {len(tasks)}.")
        practice = env.practice_tasks(round(wanted * len(tasks)))
        if wanted and not practice:
            logger.warning(f"{env.name} makes no practice tasks, so expert.practice has no effect.")
        tasks = [*tasks, *of_types(env, practice, expert.task_types)]
        random.Random(self.config.seed).shuffle(tasks)
        return tasks


def _tuning_tasks(
    env: Environment, how: ConfigDict, types: Sequence[str] | None
) -> dict[str, list[str]]:
    if not (split := how.get("tuning_split")):
        return {}
    if split != "train" and split in (how.splits[-1], env.splits[-1], *env.other_tests):
        raise InputError(
            f"eval.tuning_split is {split}, which is the test. Give a seen split, or train to "
            "hold out some training tasks."
        )
    if split != "train":
        return {split: some_tasks(env, split, how.tuning_episodes, types)}
    tasks = shuffled_tasks(env, split, types)
    return {split: tasks[-max(1, min(how.tuning_episodes, int(_MOST_HELD_OUT * len(tasks)))) :]}
