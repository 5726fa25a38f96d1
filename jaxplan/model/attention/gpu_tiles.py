"""What the two GPU backends share: the sizes of tiles, and the order in which they are visited.

A program owns one block of one head, and loops over the blocks that it needs from the other side.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxplan.model import devices
from jaxplan.model.attention import fused
from jaxplan.model.attention.fused import Keys, Queries, Sum, Sweep
from jaxplan.model.attention.mask import ForestMask

_NARROWEST_HEAD = 32


class Tiling(NamedTuple):
    """Tokens in the block that a program owns and in each that it visits, and how it is run."""

    owned: int
    visited: int
    warps: int
    stages: int


class Schedule(NamedTuple):
    """Each owner visits the `clear` tiles, which need no mask, and then the other `needed`."""

    order: Int[Array, "rows owners others"]
    clear: Int[Array, "rows owners"]
    needed: Int[Array, "rows owners"]


def padded_width(head_dim: int) -> int:
    """Triton's arrays have sides that are powers of two."""
    return max(1 << (head_dim - 1).bit_length(), _NARROWEST_HEAD)


def attention(
    sweep: Sweep, queries: Array, keys: Array, values: Array, mask: ForestMask, sinks: Array | None
) -> Array:
    head_dim = queries.shape[-1]
    padding = [(0, 0)] * 3 + [(0, padded_width(head_dim) - head_dim)]
    queries, keys, values = (jnp.pad(x, padding) for x in (queries, keys, values))
    return fused.attention(sweep, queries, keys, values, mask, sinks)[..., :head_dim]


def tiling_for(kind: type[Sum], queries: Array) -> Tiling:
    """In bfloat16, these are an H100's fastest tiles of those that fit an A100's shared memory."""
    if queries.dtype == jnp.float32:
        # Full precision bypasses the tensor cores, and its unrolled products compile slowly.
        return Tiling(32, 16, 8, 1)
    if queries.shape[-1] > 256:
        return Tiling(32, 16, 8, 2)
    if queries.shape[-1] > 128:
        # Two wide sums need the registers of twice as many warps.
        if kind is fused.KeyGradients:  # On a B200, tiles of 64 would not fit.
            return Tiling(64, 64 if devices.cuda_version() < 10 else 32, 8, 2)
        return Tiling(64, 32 if kind is fused.Attended else 64, 4, 2)
    return Tiling(64, 64, 4, 3 if kind is fused.Attended else 2)


def schedule_for(kind: type[Sum], tiling: Tiling, queries: Queries, keys: Keys) -> Schedule:
    sides = (tiling.owned, tiling.visited)
    needed, clear = fused.tile_masks(
        kind, queries, keys, *(sides[::-1] if kind is fused.KeyGradients else sides)
    )
    order = jnp.argsort(jnp.where(clear, 0, jnp.where(needed, 1, 2)), stable=True, dtype=jnp.int32)
    return Schedule(order, clear.sum(-1), needed.sum(-1))
