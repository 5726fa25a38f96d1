"""The config of the WKM recipe. The defaults are the paper's."""

from typing import Annotated, Literal

from ml_collections import ConfigDict
from pydantic import Field, PositiveInt

from jaxplan import ExploringConfig, Section, Share, StageTrainConfig
from jaxplan.model.architecture import PROJECTIONS
from jaxplan.pipeline.config import Footprint
from jaxplan.pipeline.sections import LoraConfig
from jaxplan.train.settings import TrainConfig


class WkmSection(Section):
    writer: Literal["llm", "induced"] = "llm"
    """The teacher writes the knowledge, or else `model.source`. `induced` needs no LLM."""
    tasks: PositiveInt | None = None
    """How many of the expert's tasks get knowledge, if not all."""
    retrieved: Share = 0.08
    """The share of the state base that a lookup retrieves, up to 3,000 states."""
    gammas: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = (0.0, 0.2, 0.4, 0.6, 0.8)
    """The values of `agent.gamma` that are tried. At 1 it would be the run `wkm_task`."""


class WkmConfig(ExploringConfig):
    lora: LoraConfig = LoraConfig(rank=8, targets=("query", "value"))
    train: TrainConfig = TrainConfig(learning_rate=1e-4, batch_size=32)
    wkm: WkmSection = WkmSection()
    knowledge_model: StageTrainConfig = StageTrainConfig()

    def footprint(self) -> Footprint:
        return Footprint(engines=2)  # The knowledge model has its own.

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.wkm.update(writer="induced", retrieved=0.01, gammas=(0.3, 0.5, 0.7, 0.8, 0.9))
        config.knowledge_model.update(learning_rate=1e-2, batch_size=4)
        config.lora.update(rank=16, targets=PROJECTIONS)
