"""The config of the recipes that train an agent on an expert's episodes."""

from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveInt

from jaxplan.core.config import Section, Share
from jaxplan.pipeline.config import TRAINING, RecipeConfig, RecipeEvalConfig
from jaxplan.pipeline.sections import StageTrainConfig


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

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.warm.update(learning_rate=4e-3, epochs=2.0)


class ExploringConfig(AgentConfig):
    """The config of an `ExploringRecipe`."""

    eval: ExploringEvalConfig = ExploringEvalConfig()
