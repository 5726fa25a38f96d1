"""The config of the recipes that train an agent on an expert's episodes."""

from collections.abc import Iterator

from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveInt

from jaxplan.core.config import Section, Share
from jaxplan.pipeline.config import TRAINING, RecipeConfig, RecipeEvalConfig
from jaxplan.pipeline.sections import StageTrainConfig
from jaxplan.pipeline.workload import TRAINED, Sizes, Work


class ExpertConfig(Section):
    tasks: PositiveInt | None = None
    """How many training tasks the expert plays. By default it plays all."""
    practice: NonNegativeFloat = 0.0
    """How many made-up tasks to add for each of those, if the environment can make them."""
    data: str | None = None
    """A file of trajectories to learn from, in place of the environment's expert."""
    task_types: tuple[str, ...] | None = None
    """The types of task to train on and to choose settings on. By default those are all."""


class WarmStartExpertConfig(ExpertConfig):
    warm_share: Share = 0.0
    """The share of the tasks for a warm start by plain SFT. The agent is labelled on the rest."""


class ExploringEvalConfig(RecipeEvalConfig):
    tuning_split: str = "train"
    """The split that settings are chosen on. `train` holds out up to a tenth of its tasks."""
    tuning_episodes: PositiveInt = 140
    """The most tasks that settings are chosen on."""
    exploration_steps: PositiveInt | None = None
    """The step limit when the agent plays training tasks, if not `eval.max_steps`."""


class AgentConfig(RecipeConfig):
    """The config of an `AgentRecipe`."""

    reads = (*RecipeConfig.reads, *TRAINING, "data.")

    expert: ExpertConfig = ExpertConfig()
    warm: StageTrainConfig = StageTrainConfig()

    def mistakes(self) -> Iterator[str]:
        if not self.model.source:
            yield "This recipe trains a model. Set model.source to one, or to tiny."

    def rehearsal(self) -> dict[str, object]:
        return super().rehearsal() | {"expert.tasks": 4, "expert.practice": 0.5}

    def training_count(self, sizes: Sizes) -> float:
        tasks = sizes.tasks["train"]
        return min(self.expert.tasks or tasks, tasks) * (1 + self.expert.practice)

    def training(self, tokens: float, stage: StageTrainConfig | None = None) -> Work:
        """A stage's work on data of so many tokens. It is counted in epochs, and not in steps."""
        own = self.train.changed(stage.model_dump(exclude_none=True) if stage else {})
        return Work(trained=own.epochs * tokens, batch_size=own.batch_size)

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.warm.update(learning_rate=4e-3, epochs=2.0)


class ExploringConfig(AgentConfig):
    """The config of an `ExploringRecipe`."""

    eval: ExploringEvalConfig = ExploringEvalConfig()

    def rehearsal(self) -> dict[str, object]:
        return super().rehearsal() | {"eval.tuning_episodes": 2, "eval.exploration_steps": 3}

    def trained_play(self, sizes: Sizes, episodes: float) -> Work:
        return sizes.playing(episodes, sizes.steps_played(TRAINED, self.eval.max_steps))

    def round_workload(
        self, sizes: Sizes, name: str, rounds: int, exploring: Work, learning: Work
    ) -> dict[str, Work]:
        """The stages of a `RoundsRecipe`, if no round is its last before the limit."""
        tuning = self.trained_play(sizes, self.eval.tuning_episodes)
        testing = self.trained_play(sizes, self.test_count(sizes))
        stages = {"warm": self.training(self.training_count(sizes) * sizes.episode(), self.warm)}
        stages |= {"tune_0": tuning}
        for n in range(1, rounds + 1):
            stages |= {f"explore_{n}": exploring, f"{name}_{n}": learning, f"tune_{n}": tuning}
        base = Work(trained=rounds * learning.trained, batch_size=self.train.batch_size)
        return stages | {"base": base} | {f"eval_{run}": testing for run in ("sft", name, "base")}
