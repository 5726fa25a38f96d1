"""Forest attention for TPUs, in Pallas's Mosaic backend.

For each head, the grid walks a prefetched list of the tiles that the mask leaves. Its length is
known only at run time, so an empty tile costs neither a copy nor a step.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu
from jaxtyping import Array, Float, Int

from jaxplan.model.attention import fused
from jaxplan.model.attention.fused import Keys, Queries, Sum
from jaxplan.model.attention.mask import BLOCK, ForestMask, schedule

# Large enough to hide the cost of a step, and small enough for 16 MiB of vector memory.
_LARGEST_BLOCK = 512
_LANES = 128


class Steps(NamedTuple):
    """Each step's tile. Blocks are numbered across rows, and an owner's steps are consecutive."""

    owner: Int[Array, " steps"]
    visited: Int[Array, " steps"]
    clear: Int[Array, " steps"]


def attention(
    queries: Float[Array, "rows tokens heads head_dim"],
    keys: Float[Array, "rows tokens kv_heads head_dim"],
    values: Float[Array, "rows tokens kv_heads head_dim"],
    mask: ForestMask,
    *,
    cap: float = 0.0,
    sinks: Float[Array, " heads"] | None = None,
    interpret: bool = False,
) -> Float[Array, "rows tokens heads head_dim"]:
    """Attends within forests. Queries come scaled, and `cap` makes a score cap * tanh(s / cap)."""
    tokens = queries.shape[1]
    blocks = pl.cdiv(tokens, _LARGEST_BLOCK)
    block = pl.cdiv(tokens, blocks * BLOCK) * BLOCK

    # The added tokens end at 0, so nothing attends to them.
    def padded(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (0, blocks * block - tokens)] + [(0, 0)] * (x.ndim - 2))

    sweep = functools.partial(_sweep, block=block, cap=cap, interpret=interpret)
    arrays = jax.tree.map(padded, (queries, keys, values, mask))
    return fused.attention(sweep, *arrays, sinks)[:, :tokens]


def _steps(kind: type[Sum], queries: Queries, keys: Keys, block: int) -> tuple[Steps, Array]:
    needed, clear = fused.tile_masks(kind, queries, keys, block, block)
    rows, blocks, _ = needed.shape
    tiles, count = schedule(needed.ravel())
    # Scalar memory is small, and no mask needs more than a triangle.
    tiles = tiles[: rows * blocks * (blocks + 1) // 2]
    row, owner, visited = jnp.unravel_index(tiles, needed.shape)
    is_clear = clear.ravel()[tiles].astype(jnp.int32)
    return Steps(row * blocks + owner, row * blocks + visited, is_clear), count


def _to_blocks(x: Array, block: int) -> Array:
    """Vectors become [heads blocks block head_dim], and the rest [heads blocks 1 block]."""
    if x.ndim == 4:
        return jnp.moveaxis(x, 2, 0).reshape(x.shape[2], -1, block, x.shape[3])
    x = x.swapaxes(0, 1) if x.ndim == 3 else x[None]
    return x.reshape(len(x), -1, 1, block)


def _from_blocks(x: Array, like: jax.ShapeDtypeStruct) -> Array:
    rows, heads = like.shape[0], len(x)
    if like.ndim == 4:
        return jnp.moveaxis(x.reshape(heads, rows, -1, x.shape[3]), 0, 2)
    return x.reshape(heads, rows, -1).swapaxes(0, 1)


def _sweep(
    kind: type[Sum], queries: Queries, keys: Keys, *, block: int, cap: float, interpret: bool
) -> list[Array]:
    _, tokens, heads, head_dim = queries.vectors.shape
    steps, count = _steps(kind, queries, keys, block)
    results = fused.result_shapes(kind, queries.vectors)
    to_blocks = functools.partial(jax.tree.map, lambda x: _to_blocks(x, block))
    queries, keys = to_blocks((queries, keys))
    blocked_results = jax.eval_shape(to_blocks, results)

    def specs(arrays: Any, owned: bool) -> Any:
        def spec(x: Array) -> pl.BlockSpec:
            def index(head: Array, step: Array, steps: Steps) -> tuple:
                blocks = steps.owner if owned else steps.visited
                return jax.lax.div(head, heads // x.shape[0]), blocks[step], 0, 0

            return pl.BlockSpec((None, None, *x.shape[2:]), index)

        return jax.tree.map(spec, arrays)

    by_keys = kind is fused.KeyGradients
    total = jax.eval_shape(lambda: kind.empty(block, head_dim))
    outputs = pl.pallas_call(
        functools.partial(_kernel, tokens // block, cap),
        out_shape=[blocked_results],
        grid_spec=tpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(heads, count),
            in_specs=[specs(queries, owned=not by_keys), specs(keys, owned=by_keys)],
            out_specs=[specs(blocked_results, owned=True)],
            scratch_shapes=[jax.tree.map(lambda x: tpu.VMEM(x.shape, x.dtype), total)],
        ),
        compiler_params=tpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=interpret,
        name=f"forest_{kind.__name__}",
    )(steps, queries, keys)
    return jax.tree.map(_from_blocks, outputs[0], results)


def _kernel(
    blocks_per_row: int,
    cap: float,
    steps: Steps,
    queries: Queries,
    keys: Keys,
    results: list[Any],
    total: Sum,
) -> None:
    kind, (block, head_dim) = type(total), queries.vectors.shape
    by_keys = kind is fused.KeyGradients
    step, last_step = pl.program_id(1), pl.num_programs(1) - 1
    owner, visited = steps.owner[step], steps.visited[step]
    starts = [jax.lax.rem(n, blocks_per_row) * block for n in (owner, visited)]
    first_query, first_key = starts[::-1] if by_keys else starts

    @pl.when((step == 0) | (steps.owner[jnp.maximum(step - 1, 0)] != owner))
    def start() -> None:
        _store(total, kind.empty(block, head_dim))

    def add_tile(masked: bool) -> None:
        tile = fused.Tile(_load(queries), _load(keys), first_query, first_key, by_keys, masked, cap)
        _store(total, _load(total).add(tile))

    jax.lax.cond(steps.clear[step] == 1, lambda: add_tile(False), lambda: add_tile(True))

    @pl.when((step == last_step) | (steps.owner[jnp.minimum(step + 1, last_step)] != owner))
    def finish() -> None:
        _store(results, _load(total).results())


def _load(refs: Any) -> Any:
    return jax.tree.map(lambda ref: ref[0] if ref.shape[0] == 1 else ref[...], refs)


def _store(refs: Any, values: Any) -> None:
    for ref, value in zip(refs, values, strict=True):
        if value.shape != ref.shape:
            # A TPU v4 can't reshape a column to a row, but can transpose whole registers.
            value = jnp.broadcast_to(value, (len(value), _LANES)).T[:1]
        ref[...] = value.astype(ref.dtype)
