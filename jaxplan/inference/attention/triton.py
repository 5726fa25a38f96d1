"""Paged attention for NVIDIA GPUs, in Triton. Each row reads only its own pages, where they lie.

A program has a tile of one row's queries for one head of keys. If those would be too few to fill a
GPU, several programs share out the tile's pages.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import jax_triton
import triton
import triton.language as tl
from jaxtyping import Array, Float

from jaxplan.inference.attention.cached import Cached
from jaxplan.model.attention import fused, gpu_tiles
from jaxplan.model.attention.blockwise import RunningSoftmax
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.attention.triton import LOG2_E, MASKED, add_to_softmax, capped_scores

_FEWEST_QUERIES, _PROGRAMS_TO_FILL, _MOST_SPLITS = 16, 512, 8


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What the kernel is compiled for. `padded` is `head_dim` as a power of two."""

    pages: int
    places: int
    block: int
    stride: int
    head_dim: int
    padded: int
    queries: int
    keys: int
    splits: int
    cap: float


def attention(
    queries: Float[Array, "kv_heads rows queries head_dim"],
    cached: Cached,
    *,
    stride: int,
    cap: float = 0.0,
) -> RunningSoftmax:
    kv_heads, rows, count, head_dim = queries.shape
    tiling = gpu_tiles.tiling_for(fused.Attended, queries)
    tile = min(tiling.owned, max(triton.next_power_of_2(count), _FEWEST_QUERIES))
    queries, cached = cached.in_tiles(queries, tile)
    tiles = rows * queries.shape[2] // tile
    splits = min(-(-_PROGRAMS_TO_FILL // (kv_heads * tiles)), _MOST_SPLITS)
    shapes = ((splits, *queries.shape[:3], width) for width in (1, 1, head_dim))
    parts = jax_triton.triton_call(
        queries,
        *(cached.keys, cached.values, jnp.stack([cached.layer, cached.window])),
        *(cached.pages, cached.positions, *cached.spans(tile, stride)),
        kernel=_kernel,
        out_shape=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes],
        grid=(tiles, kv_heads, splits),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        name="paged_attention",
        tiles_per_row=tiles // rows,
        sizes=Sizes(
            pages=cached.keys.shape[1],
            places=cached.pages.shape[1],
            block=BLOCK,
            stride=stride,
            head_dim=head_dim,
            padded=gpu_tiles.padded_width(head_dim),
            queries=tile,
            keys=tiling.visited,
            splits=splits,
            cap=cap,
        ),
    )
    softmax = RunningSoftmax._make(part[..., :count, :] for part in parts)
    return softmax.joined(functools.partial(jnp.max, axis=0), functools.partial(jnp.sum, axis=0))


# fmt: off
@triton.jit
def _kernel(
    queries, keys, values, layer_and_window, pages, positions, firsts, ends,
    peaks, masses, totals, tiles_per_row: tl.constexpr, sizes: tl.constexpr,
):
    tile, head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    heads, count = tl.num_programs(1), tl.num_programs(0) * sizes.queries
    layer, window = tl.load(layer_and_window).to(tl.int64), tl.load(layer_and_window + 1)
    own, across = tile * sizes.queries + tl.arange(0, sizes.queries), tl.arange(0, sizes.padded)
    across, is_real = across[None, :], (across < sizes.head_dim)[None, :]
    q = tl.load(queries + (head * count + own[:, None]) * sizes.head_dim + across, is_real, 0.0)
    position = tl.load(positions + own)

    peak, mass = tl.full(own.shape, MASKED, tl.float32), tl.zeros(own.shape, tl.float32)
    total, parts = tl.zeros(q.shape, tl.float32), sizes.block // sizes.keys
    first, end = tl.load(firsts + tile) * parts + split, tl.load(ends + tile) * parts
    for n in range(first, end, sizes.splits):
        page = tl.load(pages + tile // tiles_per_row * sizes.places + n // parts)
        start = ((layer * sizes.pages + page) * heads + head) * sizes.block * sizes.head_dim
        j = n % parts * sizes.keys + tl.arange(0, sizes.keys)
        at = start + (j[:, None] * sizes.head_dim + across)
        scores, _ = capped_scores(q, tl.load(keys + at, is_real, 0.0), sizes.cap)
        distance = position[:, None] - (n // parts * sizes.stride + j[None, :])
        scores = tl.where((distance >= 0) & (distance < window), scores, MASKED)
        v = tl.load(values + at, is_real, 0.0)
        peak, mass, total = add_to_softmax(peak, mass, total, scores, v)

    results = (split * heads + head) * count + own
    tl.store(peaks + results, peak / LOG2_E)
    tl.store(masses + results, mass)
    tl.store(totals + results[:, None] * sizes.head_dim + across, total, is_real)
# fmt: on
