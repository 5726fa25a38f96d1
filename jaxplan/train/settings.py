"""What a training run is told, and the optimiser that follows from it."""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
import optax

from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Shuffle
from jaxplan.model.decoder import Params


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The settings of one training run.

    `steps`, if given, overrides `epochs`. `warmup` is a share of the steps. With `even_batches`,
    the `steps` share out the examples, and `batch_size` is only their most.
    """

    learning_rate: float
    batch_size: int = 8
    even_batches: bool = False
    epochs: float = 1.0
    steps: int | None = None
    optimizer: Literal["adamw", "muon"] = "adamw"
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    table_rate: float = 1.0
    shuffle: Shuffle = "episodes"
    checkpoint_every: int = 200
    keep_checkpoints: int = 2
    profile: bool = False
    seed: int = 0
    packing: PackingConfig = dataclasses.field(default_factory=PackingConfig)

    def total_steps(self, examples: int) -> int:
        return self.steps or math.ceil(self.epochs * math.ceil(examples / self.batch_size))

    def learning_rate_at(self, step: int, total_steps: int) -> float:
        """The schedule's rate at a step, counted from 1. It is never 0."""
        warmup = math.ceil(self.warmup * total_steps)
        if step <= warmup:
            return self.learning_rate * step / warmup
        done = (step - 1 - warmup) / (total_steps - warmup)
        decay = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
        return self.learning_rate * decay[self.schedule]

    def make_optimizer(self) -> optax.GradientTransformationExtraArgs:
        """The optimizer. `update` takes the `learning_rate`, so all schedules share a compile."""
        return _optimizer(self.optimizer, self.weight_decay, self.table_rate)


@functools.cache  # The same object finds the step that was compiled for it.
def _optimizer(
    name: str, weight_decay: float, table_rate: float
) -> optax.GradientTransformationExtraArgs:
    if name == "muon":
        # Scaled to the size of Adam's updates, so that both can share a learning rate.
        descent = optax.contrib.muon(
            1.0,
            weight_decay=weight_decay,
            consistent_rms=0.2,
            muon_weight_dimension_numbers=_muon_axes,
        )
    else:
        descent = optax.adamw(1.0, weight_decay=weight_decay, mask=_kernels)
    if table_rate != 1:
        descent = optax.chain(descent, optax.masked(optax.scale(table_rate), _tables))

    def update(
        updates: Any, state: Any, params: Any = None, **extra_args: Any
    ) -> tuple[Params, optax.OptState]:
        updates, state = descent.update(updates, state, params)
        return optax.tree.scale(extra_args["learning_rate"], updates), state

    return optax.GradientTransformationExtraArgs(descent.init, update)


def _kernels(params: Params) -> Any:
    return jax.tree.map_with_path(
        lambda path, _: path[-1].key in ("kernel", "lora_a", "lora_b"), params
    )


def _tables(params: Params) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key in ("embedding", "head"), params)


def _muon_axes(params: Params) -> Any:
    """Muon takes each layer's matrices. Embeddings and norms are left to Adam."""
    matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    return jax.tree.map(lambda is_kernel: matrix if is_kernel else None, _kernels(params))
