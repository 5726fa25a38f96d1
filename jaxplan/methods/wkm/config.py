"""The config of the WKM recipe. The defaults are the paper's."""

from collections.abc import Iterator
from typing import Annotated, Literal

from ml_collections import ConfigDict
from pydantic import Field, PositiveInt

from jaxplan import ExploringConfig, Section, Share, StageTrainConfig
from jaxplan.model.architecture import PROJECTIONS
from jaxplan.pipeline.config import TINY, Footprint
from jaxplan.pipeline.sections import LoraConfig
from jaxplan.pipeline.workload import Sizes, Work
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

    def mistakes(self) -> Iterator[str]:
        yield from super().mistakes()
        if not self.lora.rank:
            yield "WKM trains two adapters on one base. Set lora.rank."
        if self.model.source == TINY and self.wkm.writer == "llm" and not self.teacher.url:
            yield "A tiny model can't write. Set teacher.url, or wkm.writer=induced."

    def rehearsal(self) -> dict[str, object]:
        """A stand-in can't write, so the knowledge is induced unless there is a teacher."""
        writer = self.wkm.writer if self.teacher.url else "induced"
        return super().rehearsal() | {"wkm.writer": writer, "wkm.gammas": self.wkm.gammas[-2:]}

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        """The knowledge model reads each episode too, and writes about a turn for each step."""
        everything = self.training_count(sizes)
        tasks, episode = min(self.wkm.tasks or everything, everything), sizes.episode()
        writing = sizes.playing(tasks * (self.wkm.writer == "llm"), sizes.steps)
        if self.teacher.url and self.wkm.writer == "llm":
            writing = Work(teacher_calls=tasks * sizes.steps)
        agent = self.training(tasks * episode)
        knower = self.training(tasks * episode, self.knowledge_model)
        tests, tuning = self.test_count(sizes), self.eval.tuning_episodes
        return {
            "warm": self.training(everything * episode, self.warm),
            "explore": self.trained_play(sizes, tasks),
            **{"knowledge": writing, "knowledge_model": knower, "wkm": agent},
            **{f"tune_{gamma}": self.trained_play(sizes, 2 * tuning) for gamma in self.wkm.gammas},
            "base": agent + knower,
            **{f"eval_{run}": self.trained_play(sizes, tests) for run in ("base", "wkm_task")},
            **{f"eval_{run}": self.trained_play(sizes, 2 * tests) for run in ("wkm", "wkm_state")},
        }

    def footprint(self) -> Footprint:
        return Footprint(engines=2)  # The knowledge model has its own.

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.wkm.update(writer="induced", retrieved=0.01, gammas=(0.3, 0.5, 0.7, 0.8, 0.9))
        config.knowledge_model.update(learning_rate=1e-2, batch_size=4)
        config.lora.update(rank=16, targets=PROJECTIONS)
