"""Blockwise attention over a forest: token i attends to token j iff j <= i < ends[j].

The mask is made a block at a time, and blocks that it empties are never computed. The backward
pass recomputes each block's probabilities, so memory is linear in the length of a row.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

BLOCK = 128
_MASKED = -1e30

_matmul = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


class RunningSoftmax(NamedTuple):
    """A softmax-weighted sum of values that takes its keys a block at a time."""

    peak: Float[Array, "*queries 1"]
    mass: Float[Array, "*queries 1"]
    total: Float[Array, "*queries head_dim"]

    @classmethod
    def empty(cls, queries: Array) -> Self:
        total = jnp.zeros_like(queries, jnp.float32)
        return cls(total[..., :1] + _MASKED, total[..., :1], total)

    def add(self, queries: Array, keys: Array, values: Array, mask: Array) -> Self:
        scores = _scores(queries, keys, mask)
        peak = jnp.maximum(self.peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - peak), jnp.exp(self.peak - peak)
        added = _matmul("...qk,...kd->...qd", weights.astype(values.dtype), values)
        mass = self.mass * decay + weights.sum(-1, keepdims=True)
        return type(self)(peak, mass, self.total * decay + added)

    def result(self) -> Array:
        return self.total / self.mass


def forest_attention(
    queries: Float[Array, "rows tokens heads head_dim"],
    keys: Float[Array, "rows tokens kv_heads head_dim"],
    values: Float[Array, "rows tokens kv_heads head_dim"],
    ends: Int[Array, "rows tokens"],
) -> Float[Array, "rows tokens heads head_dim"]:
    """Queries come already scaled. Rows are a whole number of blocks long."""
    rows, tokens, heads, head_dim = queries.shape
    kv_heads, blocks = keys.shape[2], rows * tokens // BLOCK

    # The rows become one long forest, and a group's queries one tall matrix for each key head.
    def blocked(x: Array) -> Array:
        x = x.reshape(blocks, BLOCK, kv_heads, -1, head_dim)
        return x.transpose(0, 2, 3, 1, 4).reshape(blocks, kv_heads, -1, head_dim)

    ends = (ends + tokens * jnp.arange(rows)[:, None]).reshape(blocks, BLOCK)
    attended = _attention(blocked(queries), blocked(keys), blocked(values), ends)
    attended = attended.reshape(blocks, kv_heads, heads // kv_heads, BLOCK, head_dim)
    return attended.transpose(0, 3, 1, 2, 4).reshape(queries.shape)


def _scores(queries: Array, keys: Array, mask: Array) -> Array:
    return jnp.where(mask, _matmul("...qd,...kd->...qk", queries, keys), _MASKED)


def _mask(ends: Array, query_block: Array, key_block: Array, height: int) -> Bool[Array, "q k"]:
    i = query_block * BLOCK + jnp.arange(height)[:, None] % BLOCK
    j = key_block * BLOCK + jnp.arange(BLOCK)
    return (j <= i) & (i < ends[key_block])


def _schedule(ends: Array) -> tuple[Array, Array, Array]:
    """For each block of queries: its index, the key blocks with those it needs first, how many."""
    index = jnp.arange(len(ends))
    needed = (index <= index[:, None]) & (index[:, None] * BLOCK < ends.max(-1))
    return index, jnp.argsort(~needed, axis=-1, stable=True), needed.sum(-1)


def _forward(q: Array, k: Array, v: Array, ends: Array) -> tuple[Array, tuple[Array, ...]]:
    def attend_block(block: tuple[Array, ...]) -> tuple[Array, Array]:
        queries, index, key_blocks, count = block

        def add_keys(n: Array, softmax: RunningSoftmax) -> RunningSoftmax:
            j = key_blocks[n]
            return softmax.add(queries, k[j], v[j], _mask(ends, index, j, queries.shape[1]))

        softmax = jax.lax.fori_loop(0, count, add_keys, RunningSoftmax.empty(queries))
        return softmax.result(), softmax.peak + jnp.log(softmax.mass)

    attended, log_mass = jax.lax.map(attend_block, (q, *_schedule(ends)))
    return attended, (q, k, v, ends, attended, log_mass)


def _backward(saved: tuple[Array, ...], d_attended: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, ends, attended, log_masses = saved
    baselines = (attended * d_attended).sum(-1, keepdims=True)

    def block_gradients(d_kv: tuple[Array, ...], block: tuple[Array, ...]) -> tuple[tuple, Array]:
        queries, d_out, log_mass, baseline, index, key_blocks, count = block

        def add_keys(n: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            (dq, dk, dv), j = sums, key_blocks[n]
            mask = _mask(ends, index, j, queries.shape[1])
            weights = jnp.exp(_scores(queries, k[j], mask) - log_mass)
            d_scores = (weights * (_matmul("hqd,hkd->hqk", d_out, v[j]) - baseline)).astype(q.dtype)
            dq += _matmul("hqk,hkd->hqd", d_scores, k[j])
            dk = dk.at[j].add(_matmul("hdq,hqk->hdk", queries_t, d_scores))
            dv = dv.at[j].add(_matmul("hdq,hqk->hdk", d_out_t, weights.astype(q.dtype)))
            return dq, dk, dv

        # Transposing these narrow matrices spares transposing each block of scores.
        queries_t, d_out_t = queries.mT, d_out.mT
        start = (jnp.zeros_like(queries, jnp.float32), *d_kv)
        dq, dk, dv = jax.lax.fori_loop(0, count, add_keys, start)
        return (dk, dv), dq

    zeros = jnp.zeros_like(k.mT, jnp.float32)
    blocks = (q, d_attended.astype(q.dtype), log_masses, baselines, *_schedule(ends))
    (dk, dv), dq = jax.lax.scan(block_gradients, (zeros, zeros), blocks)
    return dq.astype(q.dtype), dk.mT.astype(k.dtype), dv.mT.astype(v.dtype), None


@jax.custom_vjp
def _attention(q: Array, k: Array, v: Array, ends: Array) -> Array:
    return _forward(q, k, v, ends)[0]


_attention.defvjp(_forward, _backward)
