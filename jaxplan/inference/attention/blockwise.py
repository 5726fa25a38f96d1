"""Paged attention in plain JAX. It reads the pages that some row sees, and shared ones once."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplan.inference.attention.cached import Cached
from jaxplan.inference.cache import SCRATCH
from jaxplan.model.attention.blockwise import RunningSoftmax
from jaxplan.model.attention.mask import BLOCK


def attention(
    queries: Float[Array, "kv_heads rows queries head_dim"],
    cached: Cached,
    *,
    stride: int,
    cap: float = 0.0,
) -> RunningSoftmax:
    kv_heads, _, count, head_dim = queries.shape

    def add(
        queries: Array, positions: Array, pages: Array, n: Array, total: RunningSoftmax
    ) -> RunningSoftmax:
        distance = positions[..., None] - (n * stride + jnp.arange(BLOCK))
        at = (cached.layer, pages[None, :, n], jnp.arange(kv_heads)[:, None])
        keys, values = (part[at].view(queries.dtype) for part in cached[:2])
        return total.add(queries, keys, values, (distance >= 0) & (distance < cached.window), cap)

    firsts, ends = cached.spans(count, stride)
    end, total = ends.max(), RunningSoftmax.empty(queries)
    first = firsts.min(where=cached.pages[:, :1] != SCRATCH, initial=end)  # Not a row of padding.
    if cached.shared is not None:
        as_one, own = queries.reshape(kv_heads, 1, -1, head_dim), cached.shared.clip(first, end)
        add_shared = functools.partial(
            add, as_one, cached.positions.reshape(1, -1), cached.pages[:1]
        )
        common = jax.lax.fori_loop(first, own, add_shared, RunningSoftmax.empty(as_one))
        total = jax.tree.map(lambda part, like: part.reshape(like.shape), common, total)
        first = own
    add_own = functools.partial(add, queries, cached.positions, cached.pages)
    return jax.lax.fori_loop(first, end, add_own, total)
