"""The configs of training an agent to simulate, and of the study of an untrained one."""

from typing import Literal

from ml_collections import ConfigDict
from pydantic import NonNegativeInt, PositiveInt

from jaxplan import AgentConfig, RecipeConfig, Section, Share, StageTrainConfig
from jaxplan.methods.foresight.training_data import CALLS
from jaxplan.pipeline.agent_config import WarmStartExpertConfig
from jaxplan.pipeline.sections import ON_PAIRS, WorldConfig

# Both recipes have a run for each mode, so neither reads `world.mode`.
_WORLD = tuple(f"world.{key}" for key in WorldConfig.model_fields if key != "mode")

Run = Literal["invisible", "normal", "forced", "loop", "hypotheses"]


class ForesightSection(Section):
    whole_share: Share = 1.0
    """The share of episodes that are shown whole. The rest stop after their first step."""
    tries: PositiveInt = 4
    """How many of the agent's plans a step's label is made from."""
    follow_rate: Share = 0.5
    """How often a failing plan is played, if that can be undone, so that a recovery follows."""
    pair_tasks: PositiveInt | None = None
    """The tasks that RPO's pairs come from, if not all."""
    noises: tuple[Share, ...] = (0.05, 0.15, 0.5)
    """Adds a run with each of these as `world.noise`."""
    world_tasks: NonNegativeInt = 0
    """The tasks that a world model is trained on. With 0, none is trained."""
    world_episodes: PositiveInt | None = None
    """The episodes that are played with that world model, if not all."""


class ForesightConfig(AgentConfig):
    reads = (*AgentConfig.reads, "rpo.", *_WORLD)

    expert: WarmStartExpertConfig = WarmStartExpertConfig(tasks=4000, warm_share=0.5)
    world: WorldConfig = WorldConfig(calls=CALLS)
    foresight: ForesightSection = ForesightSection()
    stage2: StageTrainConfig = ON_PAIRS

    def rehearsal(self) -> dict[str, object]:
        limits = {"tries": 2, "pair_tasks": 4, "world_tasks": 4, "world_episodes": 2}
        own = {f"foresight.{key}": limit for key, limit in limits.items()}
        return super().rehearsal() | own | {"expert.tasks": 8, "expert.warm_share": 0.5}

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.expert.update(tasks=50_000, warm_share=0.92)
        config.foresight.update(whole_share=0.06, pair_tasks=1500)
        config.foresight.update(world_tasks=1000, world_episodes=60)
        config.warm.update(learning_rate=3e-3, epochs=1.0, batch_size=32)
        config.train.update(learning_rate=1.5e-3, epochs=1.0, batch_size=16, observation_weight=0.0)
        config.stage2.update(optimizer="adamw", learning_rate=1e-5, schedule="linear")
        config.stage2.batch_size = 16
        # Only a lost agent that simulates at every step gets further, and it takes the most time.
        config.eval.max_tokens, config.model.context = 64, 2560


class StudySection(Section):
    method: str = "foresight"
    """The agent of the runs `invisible`, `normal` and `forced`."""
    runs: tuple[Run, ...] = ("normal", "forced", "loop", "hypotheses")
    """The runs that are compared with `invisible`, task by task."""


class StudyConfig(RecipeConfig):
    reads = (*RecipeConfig.reads, "endpoint.", *_WORLD)
    agent_key = "study.method"

    study: StudySection = StudySection()
