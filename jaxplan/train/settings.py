"""What a training run is told, and the optimiser that follows from it."""

import functools
import math
from typing import Any, Literal

import jax
import optax
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from jaxplan.core.config import MayChange, Section, Share
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Shuffle
from jaxplan.model.decoder import Params

Optimizer = Literal["adamw", "muon"]
Schedule = Literal["cosine", "linear", "constant"]


class TrainConfig(Section):
    steps: PositiveInt | None = None
    """The number of steps, in place of `epochs`."""
    epochs: PositiveFloat = 3.0
    """The passes over the data, which may be fractional."""
    batch_size: PositiveInt = 8
    """The examples in a step, over all devices."""
    optimizer: Optimizer = "adamw"
    """Muon takes each layer's matrices, and leaves the other weights to Adam."""
    learning_rate: NonNegativeFloat = 2e-5
    """The peak learning rate."""
    schedule: Schedule = "cosine"
    """How the rate falls after its peak. Both decays go to 0."""
    warmup: Share = 0.0
    """The share of the steps in which the rate rises to its peak."""
    weight_decay: NonNegativeFloat = 0.0
    """The decay of the layers' matrices. No other weight decays."""
    clip_norm: NonNegativeFloat = 1.0
    """The largest gradient norm. 0 turns clipping off."""
    table_rate: NonNegativeFloat = 1.0
    """Scales the learning rate of the embedding and the output head."""
    shuffle: Shuffle = "episodes"
    """`episodes` keeps an episode's examples together, so that they share their tokens."""
    observation_weight: NonNegativeFloat = 0.0
    """In SFT, the weight in the loss of the tokens between two assistant turns."""
    loss: str | None = None
    """Your own loss for `sft` or `rpo`, as `package:function`."""
    checkpoint_every: MayChange[PositiveInt] = 200
    """The steps between two checkpoints."""
    keep_checkpoints: MayChange[PositiveInt] = 2
    """How many of each stage's latest checkpoints are kept."""
    profile: MayChange[bool] = False
    """Traces three steps of each stage that trains. `--profile` sets it."""
    wandb: MayChange[str | None] = None
    """A project of Weights & Biases to send each stage's figures to. It needs the extra `wandb`."""
    row_tokens: MayChange[PositiveInt] = 4096
    """The most tokens of a row on one device. Gradients accumulate over micro-batches."""
    rows_per_device: MayChange[PositiveInt] = 1
    """The rows of a micro-batch on each device."""
    split_rows: MayChange[bool] = True
    """Moves devices from `mesh.fsdp` to `mesh.sequence` where a batch would leave them idle."""

    @property
    def packing(self) -> PackingConfig:
        return PackingConfig(row_tokens=self.row_tokens, rows_per_device=self.rows_per_device)

    def make_optimizer(self) -> optax.GradientTransformationExtraArgs:
        """The optimizer. `update` takes the `learning_rate`, so all schedules share a compile."""
        return _optimizer(self.optimizer, self.weight_decay, self.table_rate)


class TrainSettings(TrainConfig):
    """The `train` section, with what else one training run is told."""

    seed: int = 0
    even_batches: bool = False
    """Has the `steps` share out the examples, so that `batch_size` is only their most."""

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
    return jax.tree.map_with_path(
        lambda path, _: path[-1].key.endswith(("embedding", "head")), params
    )


def _muon_axes(params: Params) -> Any:
    """Muon takes each layer's matrices. Embeddings and norms are left to Adam."""

    def axes(is_kernel: bool, leaf: jax.Array) -> Any:
        return (
            optax.contrib.MuonDimensionNumbers(leaf.ndim - 2, leaf.ndim - 1) if is_kernel else None
        )

    return jax.tree.map(axes, _kernels(params), params)
