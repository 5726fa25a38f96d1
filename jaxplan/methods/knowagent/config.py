"""The config of the KnowAgent recipe. The defaults are its authors'."""

from ml_collections import ConfigDict
from pydantic import PositiveInt

from jaxplan import ExploringConfig, Section, Share
from jaxplan.pipeline.sections import LoraConfig
from jaxplan.train.settings import TrainConfig


class KnowAgentSection(Section):
    knowledge: str = "written"
    """The environment's is `written`. It may also be `distilled` by the teacher, `induced` from
    the expert's episodes, `none`, or a file."""
    warm_start: bool = False
    """Starts with SFT on the expert's episodes. Without it, `base` is ReAct on `model.source`."""
    tasks: PositiveInt | None = None
    """The training tasks that each round plays, if not all."""
    rounds: PositiveInt = 3
    """The most rounds."""
    min_gain: Share = 0.01
    """The rounds stop after one that gains less reward than this."""


class KnowAgentConfig(ExploringConfig):
    lora: LoraConfig = LoraConfig(rank=8)
    train: TrainConfig = TrainConfig(learning_rate=1e-4, epochs=5.0)
    knowagent: KnowAgentSection = KnowAgentSection()

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.knowagent.warm_start, config.agent.examples, config.lora.rank = True, 0, None
        config.train.update(learning_rate=2e-3, epochs=1.0)
        config.eval.max_tokens = 160
