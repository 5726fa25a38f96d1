"""The config of the ETO recipe. The defaults are its authors'."""

from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from jaxplan import ExploringConfig, Section, StageTrainConfig
from jaxplan.pipeline.sections import RpoConfig
from jaxplan.pipeline.workload import TRAINED, Sizes, Work
from jaxplan.train.settings import TrainConfig


class EtoSection(Section):
    rounds: PositiveInt = 3
    """The most rounds. They stop early if the agent loses no task."""
    later_beta: PositiveFloat = 0.5
    """Takes the place of `rpo.beta` after the first round."""
    later_learning_rate: NonNegativeFloat = 5e-7
    """Takes the place of `dpo.learning_rate` after the first round."""


class EtoConfig(ExploringConfig):
    reads = (*ExploringConfig.reads, "rpo.")

    train: TrainConfig = TrainConfig(batch_size=64)
    rpo: RpoConfig = RpoConfig(beta=0.1, alpha=0.0)
    eto: EtoSection = EtoSection()
    dpo: StageTrainConfig = StageTrainConfig(learning_rate=1e-6, batch_size=32)

    def rehearsal(self) -> dict[str, object]:
        return super().rehearsal() | {"eto.rounds": 2}

    def workload(self, sizes: Sizes) -> dict[str, Work]:
        tasks, limit = (
            self.training_count(sizes),
            self.eval.exploration_steps or self.eval.max_steps,
        )
        lost = sizes.episode(limit or sizes.max_steps) - sizes.opening
        pairs = (1 - TRAINED) * tasks * (sizes.episode() + lost)
        exploring = sizes.playing(tasks, sizes.steps_played(TRAINED, limit))
        learning = self.training(pairs, self.dpo) + Work(read=pairs)
        return self.round_workload(sizes, "eto", self.eto.rounds, exploring, learning)

    @classmethod
    def for_a_tiny_model(cls, config: ConfigDict) -> None:
        super().for_a_tiny_model(config)
        config.dpo.update(optimizer="adamw", learning_rate=2e-5, batch_size=8, epochs=3.0)
        config.eto.later_learning_rate = 1e-5
