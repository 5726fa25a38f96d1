"""Log-probabilities of given tokens. Logits exist a chunk at a time, forward and backward."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxplan.model.decoder import Head
from jaxplan.model.matmul import row_sums
from jaxplan.model.sharding import ROWS, WEIGHTS, platform_of

# Each chunk adds to the gradient of the whole head, and the last is on average half padding.
CHUNKS = {"cpu": 256, "gpu": 1024, "tpu": 1024}


def chunk_tokens(platform: str, row_tokens: int) -> int:
    return math.gcd(row_tokens, CHUNKS[platform])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def target_logprobs(
    mesh: Mesh,
    head: Head,
    states: Float[Array, "rows tokens width"],
    targets: Int[Array, "rows tokens"],
    count: Int[Array, ""],
) -> Float[Array, "rows tokens"]:
    """The log-probability of each target. Chunks after a row's first `count` tokens give 0."""
    return _forward(mesh, head, states, targets, count)[0]


def _forward(
    mesh: Mesh, head: Head, states: Array, targets: Array, count: Array
) -> tuple[Array, tuple]:
    size, whole = _size(mesh, targets), _gathered(mesh, head)

    def add_chunk(n: Array, results: Array) -> Array:
        logits = _logits(mesh, whole, _chunk(states, n, size))
        peak = logits.max(-1)
        log_mass = peak + jnp.log(row_sums(jnp.exp(logits - peak[..., None])))
        chosen = _chosen(mesh, logits, _chunk(targets, n, size))
        both = jnp.stack([chosen - log_mass, log_mass], axis=-1)
        return jax.lax.dynamic_update_slice_in_dim(results, both, n * size, 1)

    results = jax.lax.fori_loop(0, -(-count // size), add_chunk, jnp.zeros((*targets.shape, 2)))
    return results[..., 0], (head, states, targets, count, results[..., 1])


def _backward(mesh: Mesh, saved: tuple, d_logprobs: Array) -> tuple[Head, Array, None, None]:
    head, states, targets, count, log_masses = saved
    size, head = _size(mesh, targets), _gathered(mesh, head)

    def add_chunk(n: Array, sums: tuple[Head, Array]) -> tuple[Head, Array]:
        logits, pull_back = jax.vjp(functools.partial(_logits, mesh), head, _chunk(states, n, size))
        target, log_mass, d_logprob = (
            _chunk(x, n, size)[..., None] for x in (targets, log_masses, d_logprobs)
        )
        is_target = jnp.arange(logits.shape[-1]) == target
        d_head, d_states = pull_back((is_target - jnp.exp(logits - log_mass)) * d_logprob)
        return (
            _placed(mesh, jax.tree.map(jnp.add, sums[0], d_head), P("tensor", WEIGHTS)),
            jax.lax.dynamic_update_slice_in_dim(sums[1], d_states, n * size, 1),
        )

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), (head, states))
    d_head, d_states = jax.lax.fori_loop(0, -(-count // size), add_chunk, zeros)
    return jax.tree.map(lambda d, x: d.astype(x.dtype), d_head, head), d_states, None, None


target_logprobs.defvjp(_forward, _backward)


def _logits(mesh: Mesh, head: Head, states: Array) -> Array:
    by_vocabulary = NamedSharding(mesh, P(ROWS, "sequence", "tensor"))
    return jax.lax.with_sharding_constraint(head(states), by_vocabulary)


def _chosen(mesh: Mesh, logits: Array, targets: Array) -> Array:
    if mesh.shape["tensor"] == 1:
        return jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    # A sum, unlike a gather, needs no device to see the whole vocabulary.
    return jnp.where(jnp.arange(logits.shape[-1]) == targets[..., None], logits, 0).sum(-1)


def _gathered(mesh: Mesh, head: Head) -> Head:
    """Gathers the head over `fsdp`, once for all chunks."""
    return _placed(mesh, head, P("tensor"))


def _placed(mesh: Mesh, head: Head, spec: P) -> Head:
    table = jax.lax.with_sharding_constraint(head.table, NamedSharding(mesh, spec))
    return dataclasses.replace(head, table=table)


def _size(mesh: Mesh, targets: Array) -> int:
    split = mesh.shape["sequence"]
    return split * chunk_tokens(platform_of(mesh), targets.shape[1] // split)


def _chunk(array: Array, n: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, n * size, size, 1)
