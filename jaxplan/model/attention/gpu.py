"""Forest attention for NVIDIA GPUs, in Pallas's Triton backend, which JAX has until 0.12.1."""

import functools
from typing import Any

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Float

from jaxplan.model.attention import fused, gpu_tiles
from jaxplan.model.attention.fused import Keys, Queries, Sum
from jaxplan.model.attention.mask import ForestMask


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
    sweep = functools.partial(_sweep, cap=cap, interpret=interpret)
    return gpu_tiles.attention(sweep, queries, keys, values, mask, sinks)


def _sweep(
    kind: type[Sum], queries: Queries, keys: Keys, *, cap: float, interpret: bool
) -> list[Array]:
    rows, tokens, heads, _ = queries.vectors.shape
    tiling = gpu_tiles.tiling_for(kind, queries.vectors)
    schedule = gpu_tiles.schedule_for(kind, tiling, queries, keys)

    def of_row(x: Array) -> pl.BlockSpec:
        return pl.BlockSpec((None, *x.shape[1:]), lambda _, __, row: (row, 0, 0)[: x.ndim])

    def of_head(x: Array) -> pl.BlockSpec:
        if x.ndim == 2:
            return of_row(x)
        if x.ndim == 3:
            return pl.BlockSpec((None, None, tokens), lambda head, _, row: (row, head, 0))
        group = heads // x.shape[2]
        shape = (None, tokens, None, x.shape[3])
        return pl.BlockSpec(shape, lambda head, _, row: (row, 0, jax.lax.div(head, group), 0))

    results = fused.result_shapes(kind, queries.vectors)
    return pl.pallas_call(
        functools.partial(_kernel, kind, tiling, cap),
        out_shape=results,
        grid=(heads, tokens // tiling.owned, rows),
        in_specs=[jax.tree.map(of_row, schedule), *jax.tree.map(of_head, (queries, keys))],
        out_specs=jax.tree.map(of_head, results),
        compiler_params=triton.CompilerParams(num_warps=tiling.warps, num_stages=tiling.stages),
        interpret=interpret,
        name=f"forest_{kind.__name__}",
    )(schedule, queries, keys)


def _kernel(
    kind: type[Sum],
    tiling: gpu_tiles.Tiling,
    cap: float,
    schedule: tuple[Any, ...],
    queries: Queries,
    keys: Keys,
    *results: Any,
) -> None:
    order, clear_counts, needed_counts = schedule
    by_keys = kind is fused.KeyGradients
    # The longest loops start first: those of early keys, and of late queries.
    block = pl.program_id(1) if by_keys else pl.num_programs(1) - 1 - pl.program_id(1)
    start = block * tiling.owned
    owned = _load(keys if by_keys else queries, start, tiling.owned)

    def add_tile(masked: bool, n: Array, total: Sum) -> Sum:
        other = order[block, n] * tiling.visited
        visited = _load(queries if by_keys else keys, other, tiling.visited)
        if by_keys:
            return total.add(fused.Tile(visited, owned, other, start, by_keys, masked, cap))
        return total.add(fused.Tile(owned, visited, start, other, by_keys, masked, cap))

    clear, needed = clear_counts[block], needed_counts[block]
    total = kind.empty(*owned.vectors.shape)
    total = jax.lax.fori_loop(0, clear, functools.partial(add_tile, False), total)
    total = jax.lax.fori_loop(clear, needed, functools.partial(add_tile, True), total)
    for ref, result in zip(results, total.results(), strict=True):
        result = result.squeeze(1) if ref.ndim == 1 else result
        ref[pl.ds(start, tiling.owned)] = result.astype(ref.dtype)


def _load(refs: Queries | Keys, start: Array, tokens: int) -> Any:
    return jax.tree.map(lambda ref: ref[pl.ds(start, tokens)], refs)
