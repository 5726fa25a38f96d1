"""The config of the RL recipe."""

from collections.abc import Iterator
from typing import Annotated

from ml_collections import ConfigDict
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from jaxplan import RecipeConfig, Section
from jaxplan.core.help import BUILT_IN_KINDS
from jaxplan.pipeline.commands import without_a_world_model
from jaxplan.pipeline.config import TINY, Footprint, Idle
from jaxplan.train.settings import TrainConfig


class RlSection(Section):
    start: str | None = None
    """The recipe that trains the agent first, unless `model.source` is a trained one."""
    start_stage: str | None = None
    """The stage of that recipe that trains the agent, if not its last. No later one is run."""
    method: str = "plain"
    """The method that the agent plays by."""
    rounds: PositiveInt = 20
    """The rounds of playing and then learning."""
    overlap: bool = False
    """Plays a round while the round before trains, with weights that are `updates` steps old."""
    tasks: PositiveInt = 32
    """The tasks in a round."""
    group: Annotated[int, Field(ge=2)] = 8
    """The episodes on each task, whose rewards are compared with each other."""
    updates: PositiveInt = 2
    """The steps of training in a round, which share out its episodes."""
    max_steps: PositiveInt | None = None
    """The step limit while the agent explores, if not `eval.max_steps`."""
    step_weight: NonNegativeFloat = 0.0
    """The weight of GiGPO's step-level advantage beside the episode's. With 0 this is GRPO."""
    discount: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The discount of the returns that steps are compared by."""
    clip: PositiveFloat = 0.2
    """How far a token's probability ratio may go from 1 and still be pushed."""
    kl: NonNegativeFloat = 0.0
    """The weight of the KL term against the start. Above 0, that model stays in memory too."""
    prices: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.01,)
    """Prices of help. Each trains a run: `rl` for the first, and `rl_<price>` for the others."""
    priced: tuple[str, ...] = BUILT_IN_KINDS
    """The kinds of help that the price is paid for."""
    variety: NonNegativeFloat = 0.0
    """The weight of a bonus for the share of an episode's requests that are new."""
    information: NonNegativeFloat = 0.0
    """The weight of a bonus for how far help lowers the entropy of the agent's action."""


class RlConfig(RecipeConfig):
    reads = (*RecipeConfig.reads, "lora.", "train.", "world.")
    agent_key = "rl.method"

    train: TrainConfig = TrainConfig(learning_rate=1e-6, schedule="constant")
    rl: RlSection = RlSection()

    def idle(self) -> Iterator[Idle]:
        sizes = ("train.steps", "train.epochs", "train.batch_size", "train.shuffle")
        yield sizes, "rl.rounds, rl.tasks and rl.updates decide the batches. Set those."
        yield ("train.observation_weight",), "only the agent's own tokens count. Drop it."
        if not self.rl.step_weight:
            yield ("rl.discount",), "steps are not compared. Set rl.step_weight, or drop it."
        yield from without_a_world_model(self.world)
        yield from super().idle()

    def mistakes(self) -> Iterator[str]:
        if self.model.source == TINY or not (self.model.source or self.rl.start):
            yield "Give a trained agent as model.source, or its recipe as rl.start."

    def rehearsal(self) -> dict[str, object]:
        limits = {"rounds": 2, "tasks": 2, "group": 2, "updates": 1, "max_steps": 3}
        return super().rehearsal() | {f"rl.{key}": limit for key, limit in limits.items()}

    def footprint(self) -> Footprint:
        return Footprint(
            has_reference=self.rl.kl > 0,
            plays_between_steps=self.rl.rounds > 1,
            overlaps=self.rl.overlap,
        )

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        """The tiny model is the one that the recipe `rl.start` trains."""
        super().for_a_tiny_model(config)
        config.model.source = None
        config.rl.update(rounds=6, tasks=16, group=6)
        config.train.update(optimizer="adamw", learning_rate=1e-4, weight_decay=0.0)
