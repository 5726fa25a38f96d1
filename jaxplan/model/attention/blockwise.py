"""Forest attention in plain JAX, for any platform.

The mask is made a block at a time, and blocks that it empties are never computed. The backward
pass recomputes each block's probabilities, so memory is linear in the length of a row.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxplan.model.attention.mask import BLOCK, MASKED, ForestMask, schedule
from jaxplan.model.matmul import einsum, finished
from jaxplan.model.remat import keep_attended

# Smaller tiles skip more of a forest, but a CPU then runs each product on one thread.
_TILE = 2 * BLOCK


class RunningSoftmax(NamedTuple):
    """A softmax-weighted sum of values that takes its keys a block at a time."""

    peak: Float[Array, "*queries 1"]
    mass: Float[Array, "*queries 1"]
    total: Float[Array, "*queries head_dim"]

    @classmethod
    def empty(cls, queries: Array) -> Self:
        total = jnp.zeros_like(queries, jnp.float32)
        return cls(total[..., :1] + MASKED, total[..., :1], total)

    def add(self, queries: Array, keys: Array, values: Array, mask: Array, cap: float) -> Self:
        scores = jnp.where(mask, _scores(queries, keys, cap), MASKED)
        peak = jnp.maximum(self.peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - peak), jnp.exp(self.peak - peak)
        added = einsum("...qk,...kd->...qd", weights.astype(values.dtype), values)
        mass = self.mass * decay + weights.sum(-1, keepdims=True)
        return type(self)(peak, mass, self.total * decay + added)

    def with_sinks(self, sinks: Array | None) -> Self:
        """Adds one more score for each query, whose value is 0."""
        if sinks is None:
            return self
        peak = jnp.maximum(self.peak, sinks)
        decay = jnp.exp(self.peak - peak)
        return type(self)(peak, self.mass * decay + jnp.exp(sinks - peak), self.total * decay)

    def joined(self, largest: Callable[[Array], Array], summed: Callable[[Array], Array]) -> Self:
        """Makes one softmax of several with different keys, over which the functions reduce."""
        peak = largest(self.peak)
        decay = jnp.exp(self.peak - peak)
        return type(self)(peak, summed(self.mass * decay), summed(self.total * decay))

    def result(self) -> Array:
        return self.total / self.mass


def attention(
    queries: Float[Array, "rows tokens heads head_dim"],
    keys: Float[Array, "rows tokens kv_heads head_dim"],
    values: Float[Array, "rows tokens kv_heads head_dim"],
    mask: ForestMask,
    *,
    cap: float = 0.0,
    sinks: Float[Array, " heads"] | None = None,
) -> Float[Array, "rows tokens heads head_dim"]:
    """Attends within forests. Queries come scaled, and `cap` makes a score cap * tanh(s / cap)."""
    rows, tokens, heads, head_dim = queries.shape
    block = math.gcd(tokens, _TILE)
    kv_heads, blocks = keys.shape[2], rows * tokens // block

    # The rows become one long forest, and a group's queries one tall matrix for each key head.
    def blocked(x: Array) -> Array:
        x = finished(x).reshape(blocks, block, kv_heads, -1, head_dim)
        return x.transpose(0, 2, 3, 1, 4).reshape(blocks, kv_heads, -1, head_dim)

    mask = mask._replace(ends=mask.ends + tokens * jnp.arange(rows)[:, None])
    mask = ForestMask._make(part.reshape(blocks, block) for part in mask)
    sinks = None if sinks is None else jnp.repeat(sinks, block).reshape(kv_heads, -1, 1)
    attended = _attention(cap, blocked(queries), blocked(keys), blocked(values), mask, sinks)
    attended = attended.reshape(blocks, kv_heads, heads // kv_heads, block, head_dim)
    return attended.transpose(0, 3, 1, 2, 4).reshape(queries.shape)


def _scores(queries: Array, keys: Array, cap: float) -> Array:
    scores = einsum("...qd,...kd->...qk", queries, keys)
    return cap * jnp.tanh(scores / cap) if cap else scores


def _visible(
    mask: ForestMask, query_block: Array, key_block: Array, q: Array
) -> Bool[Array, "q k"]:
    (ends, positions, expiry), block = mask, mask.ends.shape[1]
    i = query_block * block + jnp.arange(block)[:, None]
    j = key_block * block + jnp.arange(block)
    recent = positions[query_block][:, None] < expiry[key_block]
    return jnp.tile((j <= i) & (i < ends[key_block]) & recent, (q.shape[1] // block, 1))


def _schedule(mask: ForestMask) -> tuple[Array, ...]:
    block = mask.ends.shape[1]
    needed = ForestMask._make(part.reshape(1, -1) for part in mask).needed_blocks(block, block)[0]
    return jnp.arange(len(needed)), *schedule(needed)


def _forward(
    cap: float, q: Array, k: Array, v: Array, mask: ForestMask, sinks: Array | None
) -> tuple[Array, tuple]:
    def attend_block(block: tuple[Array, ...]) -> tuple[Array, Array]:
        queries, index, key_blocks, count = block

        def add_keys(n: Array, softmax: RunningSoftmax) -> RunningSoftmax:
            j = key_blocks[n]
            return softmax.add(queries, k[j], v[j], _visible(mask, index, j, queries), cap)

        softmax = jax.lax.fori_loop(0, count, add_keys, RunningSoftmax.empty(queries))
        softmax = softmax.with_sinks(sinks)
        return softmax.result(), softmax.peak + jnp.log(softmax.mass)

    attended, log_mass = jax.lax.map(attend_block, (q, *_schedule(mask)))
    attended, log_mass = map(keep_attended, (attended.astype(q.dtype), log_mass))
    return attended, (q, k, v, mask, sinks, attended, log_mass)


def _backward(cap: float, saved: tuple, d_attended: Array) -> tuple[Array | None, ...]:
    q, k, v, mask, sinks, attended, log_masses = saved
    baselines = (attended.astype(jnp.float32) * d_attended).sum(-1, keepdims=True)

    def block_gradients(d_kv: tuple[Array, ...], block: tuple[Array, ...]) -> tuple[tuple, Array]:
        queries, d_out, log_mass, baseline, index, key_blocks, count = block

        def add_keys(n: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            (dq, dk, dv), j = sums, key_blocks[n]
            scores, visible = _scores(queries, k[j], cap), _visible(mask, index, j, queries)
            weights = jnp.exp(jnp.where(visible, scores, MASKED) - log_mass)
            d_scores = weights * (einsum("hqd,hkd->hqk", d_out, v[j]) - baseline)
            d_scores = (d_scores * (1 - (scores / cap) ** 2) if cap else d_scores).astype(q.dtype)
            dq += einsum("hqk,hkd->hqd", d_scores, k[j])
            dk = dk.at[j].add(einsum("hdq,hqk->hdk", queries_t, d_scores))
            dv = dv.at[j].add(einsum("hdq,hqk->hdk", d_out_t, weights.astype(q.dtype)))
            return dq, dk, dv

        # Transposing these narrow matrices spares transposing each block of scores.
        queries_t, d_out_t = queries.mT, d_out.mT
        start = (jnp.zeros_like(queries, jnp.float32), *d_kv)
        dq, dk, dv = jax.lax.fori_loop(0, count, add_keys, start)
        return (dk, dv), dq

    zeros = jnp.zeros_like(k.mT, jnp.float32)
    blocks = (q, d_attended.astype(q.dtype), log_masses, baselines, *_schedule(mask))
    (dk, dv), dq = jax.lax.scan(block_gradients, (zeros, zeros), blocks)
    d_sinks = None if sinks is None else -(jnp.exp(sinks - log_masses) * baselines).sum(0)
    return dq.astype(q.dtype), dk.mT.astype(k.dtype), dv.mT.astype(v.dtype), None, d_sinks


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attention(
    cap: float, q: Array, k: Array, v: Array, mask: ForestMask, sinks: Array | None
) -> Array:
    return _forward(cap, q, k, v, mask, sinks)[0]


_attention.defvjp(_forward, _backward)
