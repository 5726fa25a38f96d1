"""The config of the KnowAgent recipe. The defaults are its authors'."""

from collections.abc import Iterator

from ml_collections import ConfigDict
from pydantic import PositiveInt

from jaxplan import ExploringConfig, Section, Share
from jaxplan.methods.react.agent import EXAMPLES
from jaxplan.pipeline.config import TINY
from jaxplan.pipeline.sections import LoraConfig
from jaxplan.pipeline.workload import Sizes, Work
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

    def mistakes(self) -> Iterator[str]:
        yield from super().mistakes()
        if self.model.source == TINY and not self.knowagent.warm_start:
            yield "A tiny model knows nothing yet. Set knowagent.warm_start=true."
        if self.knowagent.knowledge == "distilled" and not self.teacher.url:
            yield "Distilled action knowledge needs a teacher. Set teacher.url."

    def rehearsal(self) -> dict[str, object]:
        return super().rehearsal() | {"knowagent.tasks": 2, "knowagent.rounds": 2}

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        """Its agent is taken to win half of its tasks. Its prompt is shared within a batch."""
        tasks, limit = sizes.tasks["train"], self.eval.exploration_steps or self.eval.max_steps
        tasks = min(self.knowagent.tasks or tasks, tasks)
        exploring = sizes.playing(tasks, sizes.steps_played(0.5, limit), EXAMPLES)
        prompt = EXAMPLES * min(1, sizes.task_types / self.train.batch_size)
        learning = self.training(0.5 * tasks * (1 + prompt) * sizes.episode())
        return self.round_workload(sizes, "knowagent", self.knowagent.rounds, exploring, learning)

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.knowagent.warm_start, config.agent.examples, config.lora.rank = True, 0, None
        config.train.update(learning_rate=2e-3, epochs=1.0)
        config.eval.max_tokens = 160
