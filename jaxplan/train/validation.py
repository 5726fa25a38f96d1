"""The loss on held-out examples during training, which picks the best step and may stop the run."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
from pydantic import NonNegativeInt, PositiveInt

from jaxplan.core.config import Section
from jaxplan.data.batch import Batch, PackingConfig, forest_batch
from jaxplan.data.examples import Examples
from jaxplan.data.scoring import token_logprobs
from jaxplan.model.decoder import Params
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import without_ambient_mesh
from jaxplan.train.losses import Loss, LossSums

METRIC = "validation_loss"

_TIMES, _EXAMPLES_AT_ONCE = 10, 32


class ValidationConfig(Section):
    data: str | None = None
    """Held-out examples, whose loss picks the step to keep. `--eval-data` sets it."""
    every: PositiveInt | None = None
    """The steps between two measurements. By default there are ten in a run."""
    patience: NonNegativeInt = 3
    """Stops the run after this many measurements with no new best. 0 never stops it."""


@dataclasses.dataclass(frozen=True)
class Validation:
    examples: Examples
    config: ValidationConfig

    def is_due(self, step: int, total: int) -> bool:
        return step == total or step % (self.config.every or max(1, total // _TIMES)) == 0

    def has_run_out(self, losses: Mapping[int, float]) -> bool:
        """Whether the `losses`, by step, have stopped falling."""
        since = sum(step > (best_step(losses) or 0) for step in losses)
        return 0 < self.config.patience <= since

    @without_ambient_mesh()
    def measure(self, model: Model, loss: Loss, packing: PackingConfig) -> dict[str, float]:
        """The loss and its metrics, each divided once by the count of all the examples."""
        parts = []
        for start in range(0, len(self.examples), _EXAMPLES_AT_ONCE):
            some = self.examples[start : start + _EXAMPLES_AT_ONCE]
            batch = forest_batch(some, packing, mesh=model.mesh, slots=_EXAMPLES_AT_ONCE)
            own = [_sums(model.spec, loss, model.params, batch, n) for n in range(int(batch.used))]
            parts += jax.device_get(own)
        total = jax.tree.map(lambda *values: sum(map(float, values)), *parts)
        sums = {"loss": total.loss} | total.metrics
        return {f"validation_{name}": value / total.divisor for name, value in sums.items()}


def best_step(losses: Mapping[int, float]) -> int | None:
    return min(losses, key=losses.__getitem__, default=None)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sums(spec: ModelSpec, loss: Loss, params: Params, batch: Batch, index: int) -> LossSums:
    micro_batch = batch.micro_batch(index)
    return loss(token_logprobs(spec, params, micro_batch), micro_batch)
