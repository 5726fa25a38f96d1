"""Runs a model over forests: hidden states, and the log-probabilities of scored tokens."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float

from jaxplan.core.progress import Progress
from jaxplan.data.batch import SIDES, Layout, Rows, forest_batch
from jaxplan.data.examples import Example
from jaxplan.model.attention import BLOCK, forest_attention
from jaxplan.model.decoder import Activations, Params
from jaxplan.model.model import Model, Network
from jaxplan.model.sharding import ROWS, row_shards

_EXAMPLES_AT_ONCE = 64


def run_forest(network: Network, params: Params, rows: Rows) -> Activations:
    # Each device attends within its own rows and heads, and skips the blocks empty in those.
    heads = P(ROWS, None, "tensor")
    attention = jax.shard_map(
        forest_attention,
        mesh=network.mesh,
        in_specs=(heads, heads, heads, P(ROWS)),
        out_specs=heads,
        check_vma=False,
    )

    def attend(q: Array, k: Array, v: Array, layer: Array, cache: Any) -> tuple[Array, None]:
        return attention(q, k, v, rows.ends), None

    return network.bind(params)(rows.tokens, rows.positions, attend)


def token_logprobs(network: Network, params: Params, rows: Rows) -> Float[Array, "rows scored"]:
    """Logits exist only for distinct scored tokens, and only a chunk of them at a time."""
    hidden = run_forest(network, params, rows).hidden
    parents = jnp.take_along_axis(hidden, rows.parents[..., None], axis=1)

    @jax.checkpoint
    def chunk_logprobs(chunk: tuple[Array, Array, Array]) -> Array:
        start, states, targets = chunk

        def compute() -> Array:
            logits = network.bind(params).logits(states)
            chosen = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
            return chosen - jax.nn.logsumexp(logits, axis=-1)

        needed = start < rows.prediction_count.max()
        return jax.lax.cond(needed, compute, lambda: jnp.zeros(targets.shape))

    def chunked(x: Array) -> Array:
        return x.reshape(len(x), -1, BLOCK, *x.shape[2:]).swapaxes(0, 1)

    starts = jnp.arange(0, hidden.shape[1], BLOCK)
    distinct = jax.lax.map(chunk_logprobs, (starts, chunked(parents), chunked(rows.targets)))
    distinct = distinct.swapaxes(0, 1).reshape(rows.targets.shape)
    return jnp.take_along_axis(distinct, rows.predictions, axis=1)


def micro_batches(
    model: Model, examples: Sequence[Example], layout: Layout, label: str | None = None
) -> Iterator[Rows]:
    """All the examples, for a forward pass. `Rows.examples` holds indices into `examples`."""
    mesh = model.network.mesh
    progress = Progress(label, len(examples)) if label else None
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        some = examples[start : start + _EXAMPLES_AT_ONCE]
        batch = forest_batch(some, layout, shards=row_shards(mesh), slots=_EXAMPLES_AT_ONCE)
        for index in range(batch.used):
            rows = batch.micro_batch(index)
            rows = rows._replace(examples=rows.examples + start * (rows.examples >= 0))
            yield jax.device_put(rows, NamedSharding(mesh, P(ROWS)))
        if progress:
            progress.advance(len(some))


def score_examples(
    model: Model, examples: Sequence[Example], layout: Layout, label: str | None = None
) -> Float[np.ndarray, "examples 2"]:
    """The summed log-probability of each side of each example."""
    scores = np.zeros((len(examples), SIDES), np.float32)
    for rows in micro_batches(model, examples, layout, label):
        sums, index = jax.device_get((_side_sums(model.network, model.params, rows), rows.examples))
        scores[index[index >= 0]] = sums[index >= 0]
    return scores


@functools.partial(jax.jit, static_argnums=0)
def _side_sums(network: Network, params: Params, rows: Rows) -> Array:
    return rows.sum_by_side(token_logprobs(network, params, rows))
