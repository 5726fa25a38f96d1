"""The configs of the commands that run no recipe."""

from collections.abc import Iterator
from typing import ClassVar

from jaxplan.inference.serving.config import ServeConfig
from jaxplan.pipeline.config import TRAINING, Config, Idle
from jaxplan.pipeline.sections import ON_PAIRS, WorldConfig
from jaxplan.train.settings import TrainConfig
from jaxplan.train.validation import ValidationConfig


class ScoreCommand(Config):
    reads: ClassVar[tuple[str, ...]] = ("data.skip_bad_rows", "data.field")


class DataCommand(Config):
    reads = (*ScoreCommand.reads, "tiny.words", "train.batch_size", "train.shuffle")


class LensCommand(Config):
    reads = ("data.field",)


class SftCommand(Config):
    reads: ClassVar[tuple[str, ...]] = TRAINING

    validation: ValidationConfig = ValidationConfig()

    def idle(self) -> Iterator[Idle]:
        if not self.validation.data:
            yield (
                ("validation.every", "validation.patience"),
                "nothing is held out. Give --eval-data.",
            )
        yield from super().idle()


class RpoCommand(SftCommand):
    reads = (*TRAINING, "rpo.")

    train: TrainConfig = TrainConfig(**ON_PAIRS.model_dump(exclude_none=True))

    def idle(self) -> Iterator[Idle]:
        yield ("train.observation_weight",), "only the assistant's turns of a pair count. Drop it."
        yield from super().idle()


class EvalCommand(Config):
    reads = ("eval.", "agent.", "world.", "tools.", "endpoint.", "teacher.")

    def is_read(self, key: str) -> bool:
        return key != "endpoint.url" and super().is_read(key)  # That is `--endpoint`.

    def idle(self) -> Iterator[Idle]:
        yield from without_a_world_model(self.world)
        yield from super().idle()


class ServeCommand(Config):
    reads = ("eval.knowledge", "eval.concurrency", "agent.", "teacher.")

    serve: ServeConfig = ServeConfig()


def without_a_world_model(world: WorldConfig) -> Iterator[Idle]:
    if world.mode == "invisible":
        others = tuple(f"world.{key}" for key in world.described() if key != "mode")
        yield others, "there is no world model. Set world.mode=normal or forced, or drop it."


COMMANDS: dict[str, type[Config]] = {
    "sft": SftCommand,
    "rpo": RpoCommand,
    "score": ScoreCommand,
    "eval": EvalCommand,
    "serve": ServeCommand,
    "data": DataCommand,
    "export": Config,
    "lens": LensCommand,
}
