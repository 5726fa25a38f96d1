"""Paged attention for TPUs, in Pallas's Mosaic backend.

For each tile of a row's queries, the grid walks the pages that it sees, a few at a step. A step
beyond a tile's last page asks for that page again, which costs no copy.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu
from jaxtyping import Array, Float, Int

from jaxplan.inference.attention.cached import Cached
from jaxplan.model.attention import fused
from jaxplan.model.attention.blockwise import RunningSoftmax
from jaxplan.model.attention.mask import BLOCK, MASKED

# One page is too little to hide the cost of a step.
_PAGES_AT_ONCE = 4
_FEWEST_QUERIES, _MOST_QUERIES = 16, 512


class Tables(NamedTuple):
    """They are flat, because scalar memory would pad each of their rows."""

    layer_and_window: Int[Array, " 2"]
    pages: Int[Array, " rows*places"]
    firsts: Int[Array, " rows*tiles"]
    ends: Int[Array, " rows*tiles"]


def attention(
    queries: Float[Array, "kv_heads rows queries head_dim"],
    cached: Cached,
    *,
    stride: int,
    cap: float = 0.0,
    interpret: bool = False,
) -> RunningSoftmax:
    kv_heads, _, count, head_dim = queries.shape
    tile = min(pl.cdiv(count, _FEWEST_QUERIES) * _FEWEST_QUERIES, _MOST_QUERIES)
    queries, cached = cached.in_tiles(queries, tile)
    (firsts, ends), places = cached.spans(tile, stride), cached.pages.shape[1]
    per_row, scalars = firsts.shape[1], jnp.stack([cached.layer, cached.window])

    def of_page(offset: int) -> pl.BlockSpec:
        def index(head: Array, own: Array, step: Array, tables: Tables) -> tuple:
            place = tables.firsts[own] + step * _PAGES_AT_ONCE + offset
            place = jnp.maximum(jnp.minimum(place, tables.ends[own] - 1), 0)
            page = tables.pages[jax.lax.div(own, per_row) * places + place]
            return tables.layer_and_window[0], page, head, 0, 0

        return pl.BlockSpec((None, None, None, BLOCK, head_dim), index)

    def of_tile(width: int) -> pl.BlockSpec:
        return pl.BlockSpec((None, tile, width), lambda head, own, *_: (head, own, 0))

    widths, pages = (1, 1, head_dim), [of_page(n) for n in range(_PAGES_AT_ONCE)]
    flat = queries.reshape(kv_heads, -1, head_dim)
    (results,) = pl.pallas_call(
        functools.partial(_kernel, stride, cap),
        out_shape=[[jax.ShapeDtypeStruct((*flat.shape[:2], n), jnp.float32) for n in widths]],
        grid_spec=tpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(kv_heads, firsts.size, pl.cdiv((ends - firsts).max(initial=1), _PAGES_AT_ONCE)),
            in_specs=[
                of_tile(head_dim),
                pl.BlockSpec((tile, 1), lambda _, own, *__: (own, 0)),
                pages,
                pages,
            ],
            out_specs=[[of_tile(width) for width in widths]],
        ),
        compiler_params=tpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary")
        ),
        interpret=interpret,
        name="paged_attention",
    )(
        Tables(scalars, cached.pages.ravel(), firsts.ravel(), ends.ravel()),
        flat,
        cached.positions.reshape(-1, 1),
        [cached.keys] * _PAGES_AT_ONCE,
        [cached.values] * _PAGES_AT_ONCE,
    )
    peak, mass, total = (x.reshape(*queries.shape[:3], -1)[:, :, :count] for x in results)
    return RunningSoftmax(peak / fused.LOG2_E, mass, total)


def _kernel(
    stride: int,
    cap: float,
    tables: Tables,
    queries: Any,
    positions: Any,
    keys: list[Any],
    values: list[Any],
    results: list[Any],
) -> None:
    own, step = pl.program_id(1), pl.program_id(2)
    first, end = tables.firsts[own] + step * _PAGES_AT_ONCE, tables.ends[own]

    def store(total: fused.Attended) -> None:
        for ref, part in zip(results, total, strict=True):
            ref[...] = part

    @pl.when(step == 0)
    def start() -> None:
        store(fused.Attended.empty(*queries.shape))

    @pl.when(first < end)
    def add_pages() -> None:
        k, v = (jnp.concatenate([page[...] for page in refs]) for refs in (keys, values))
        scores, _ = fused.capped(fused.matmul(queries[...], k, contract=1), cap)
        j = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 1)
        place = first + (j >> (BLOCK.bit_length() - 1))
        distance = positions[...] - (place * stride + (j & (BLOCK - 1)))
        visible = (distance >= 0) & (distance < tables.layer_and_window[1]) & (place < end)
        total = fused.Attended._make(ref[...] for ref in results)
        store(total.with_scores(jnp.where(visible, scores, MASKED), v))
