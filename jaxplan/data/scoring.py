"""Runs a model over forests: hidden states, and the log-probabilities of scored tokens."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float

from jaxplan.core.progress import Progress
from jaxplan.data.batch import SIDES, Batch, MicroBatch, PackingConfig, forest_batch
from jaxplan.data.examples import Example
from jaxplan.model.decoder import Activations, Edit, Params
from jaxplan.model.logprobs import target_logprobs
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import ROWS, replicated, without_ambient_mesh

# (spec, params, micro_batch, *more) -> a value for each slot of each row
Reader = Callable[..., Float[Array, "rows slots ..."]]

_EXAMPLES_AT_ONCE = 64


def run_forest(
    spec: ModelSpec, params: Params, micro_batch: MicroBatch, edit: Edit | None = None
) -> Activations:
    return spec.forward(params, micro_batch.tokens, micro_batch.positions, micro_batch.ends, edit)


def token_logprobs(
    spec: ModelSpec, params: Params, micro_batch: MicroBatch
) -> Float[Array, "rows scored"]:
    """The log-probability of each scored token. One that examples share is predicted once."""
    return logprobs_from(spec, params, micro_batch, run_forest(spec, params, micro_batch).hidden)


def logprobs_from(
    spec: ModelSpec, params: Params, micro_batch: MicroBatch, hidden: Array
) -> Float[Array, "rows scored"]:
    decoder = spec.bind(params)
    parents = jnp.take_along_axis(hidden, micro_batch.parents[..., None], axis=1)
    states, count = decoder.final_norm(parents), micro_batch.prediction_count.max()
    distinct = target_logprobs(spec.mesh, decoder.output_head(), states, micro_batch.targets, count)
    return jnp.take_along_axis(distinct, micro_batch.predictions, axis=1)


@without_ambient_mesh()
def read_examples_with(
    reader: Reader,
    model: Model,
    examples: Sequence[Example],
    packing: PackingConfig,
    *more: Any,
    label: str | None = None,
) -> Float[np.ndarray, "examples ..."]:
    """Runs `reader` over all the examples' forests. Every host gets every example's value."""
    values: dict[int, np.ndarray] = {}
    for read, index in _micro_batches(reader, model, examples, packing, more, label):
        values |= dict(zip(index[index >= 0], read[index >= 0], strict=True))
    return np.array([values[index] for index in range(len(examples))])


def score_tokens(
    model: Model, examples: Sequence[Example], packing: PackingConfig
) -> list[np.ndarray]:
    """For each example, the log-probability of each scored token, sequence after sequence."""
    values: dict[int, np.ndarray] = {}
    for (logprobs, slots), index in _micro_batches(_with_slots, model, examples, packing):
        for row, slot in np.argwhere(index >= 0):
            values[index[row, slot]] = logprobs[row][slots[row] == slot]
    return [values[index] for index in range(len(examples))]


def score_examples(
    model: Model, examples: Sequence[Example], packing: PackingConfig, label: str | None = None
) -> Float[np.ndarray, "examples 2"]:
    """The summed log-probability of each side of each example."""
    return read_examples_with(_side_sums, model, examples, packing, label=label).reshape(-1, 2)


def _micro_batches(
    reader: Callable[..., Any],
    model: Model,
    examples: Sequence[Example],
    packing: PackingConfig,
    more: Sequence[Any] = (),
    label: str | None = None,
) -> Iterator[tuple[Any, np.ndarray]]:
    """What `reader` gives for each, and the example in each slot of each row, or -1."""
    compiled = _compiled(reader, model.spec)
    take = jax.jit(Batch.micro_batch, out_shardings=NamedSharding(model.spec.mesh, P(ROWS)))
    progress = Progress(label, len(examples)) if label else None
    starts = range(0, len(examples), _EXAMPLES_AT_ONCE)
    if packing.row_tokens and examples:
        sample = (examples[start : start + _EXAMPLES_AT_ONCE] for start in starts[:4])
        packing = packing.fitted(sample, len(starts), model.spec.mesh)
    for start in starts:
        some = examples[start : start + _EXAMPLES_AT_ONCE]
        batch = forest_batch(some, packing, mesh=model.spec.mesh, slots=_EXAMPLES_AT_ONCE)
        results = [compiled(model.params, take(batch, n), *more) for n in range(int(batch.used))]
        for read, index in jax.device_get(results):
            yield read, np.where(index >= 0, start + index, -1)
        if progress:
            progress.advance(len(some))


def _with_slots(spec: ModelSpec, params: Params, micro_batch: MicroBatch) -> tuple[Array, Array]:
    slots = jnp.where(micro_batch.weights > 0, micro_batch.segments // SIDES, -1)
    return token_logprobs(spec, params, micro_batch), slots


def _side_sums(spec: ModelSpec, params: Params, micro_batch: MicroBatch) -> Array:
    return micro_batch.sum_by_side(token_logprobs(spec, params, micro_batch))


@functools.lru_cache(maxsize=16)
def _compiled(reader: Reader, spec: ModelSpec) -> Callable[..., tuple[Array, Array]]:
    def read(params: Params, micro_batch: MicroBatch, *more: Any) -> tuple[Array, Array]:
        return reader(spec, params, micro_batch, *more), micro_batch.examples

    return jax.jit(read, out_shardings=replicated(spec.mesh))
