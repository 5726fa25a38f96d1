"""Ragged products: sorted rows, of which each group is multiplied by its own matrix.

Only on a TPU does `jax.lax.ragged_dot` skip the other groups' matrices. Elsewhere the groups are
cut into tiles, which a CPU takes one at a time. A GPU has a Triton kernel, or else takes them as
one batch, with a copy of its matrix for each.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplan.model.attention import Kernel
from jaxplan.model.matmul import einsum, summed_over_tokens
from jaxplan.model.remat import as_bits

_OVER_ROWS = jax.lax.RaggedDotDimensionNumbers((((0,), (0,)), ((), ())), [0], [])


class _Tiles(NamedTuple):
    """Each tile's group and first row, and which of its rows are the group's."""

    group: Int[Array, " tiles"]
    start: Int[Array, " tiles"]
    own: Bool[Array, "tiles length 1"]
    used: Int[Array, ""]

    @property
    def length(self) -> int:
        return self.own.shape[1]

    @property
    def rows(self) -> Int[Array, "tiles length"]:
        return self.start[:, None] + jnp.arange(self.length)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def ragged_matmul(
    kernel: Kernel,
    x: Float[Array, "rows m"],
    matrices: Float[Array, "groups m n"],
    sizes: Int[Array, " groups"],
) -> Float[Array, "rows n"]:
    """Gives float32. Rows after the last group give 0."""
    if kernel == "triton":
        return triton_product(x, matrices, sizes)
    return jax.lax.platform_dependent(
        x, matrices, sizes, cpu=looped_product, tpu=native_product, default=batched_product
    )


def _backward(kernel: Kernel, saved: tuple[Array, ...], d_y: Array) -> tuple[Array, Array, None]:
    (x, matrices, sizes), d_y = saved, d_y.astype(saved[0].dtype)
    if kernel == "triton":
        d_matrices = triton_sums(x, d_y, sizes)
        d_x = triton_product(d_y, matrices, sizes, transposed=True)
    else:
        d_matrices = jax.lax.platform_dependent(
            x, d_y, sizes, cpu=looped_sums, tpu=native_sums, default=batched_sums
        )
        d_x = ragged_matmul(kernel, d_y, matrices.mT, sizes)
    return d_x.astype(x.dtype), d_matrices.astype(matrices.dtype), None


ragged_matmul.defvjp(lambda *given: (ragged_matmul.fun(*given), given[1:]), _backward)


def native_product(x: Array, matrices: Array, sizes: Array) -> Array:
    y = jax.lax.ragged_dot(x, matrices, sizes, _precision(x), jnp.float32)
    return _without_the_rest(y, sizes)


def native_sums(x: Array, d_y: Array, sizes: Array) -> Array:
    return jax.lax.ragged_dot_general(x, d_y, sizes, _OVER_ROWS, _precision(x), jnp.float32)


def triton_product(x: Array, matrices: Array, sizes: Array, *, transposed: bool = False) -> Array:
    from jaxplan.model import ragged_triton

    tiles = _tiles(len(x), sizes, shortest=16, longest=32 if x.dtype == jnp.float32 else 128)
    table = jnp.stack([tiles.group, tiles.start, tiles.own.sum((1, 2))], axis=1)
    y = ragged_triton.product(x, matrices, table, tiles.length, transposed)
    return _without_the_rest(y.astype(jnp.float32), sizes)


def triton_sums(x: Array, d_y: Array, sizes: Array) -> Array:
    from jaxplan.model import ragged_triton

    return ragged_triton.sums(x, d_y, sizes)


def batched_product(x: Array, matrices: Array, sizes: Array) -> Array:
    tiles = _tiles(len(x), sizes)
    y = einsum("trm,tmn->trn", x[tiles.rows], matrices[tiles.group], x.dtype.name)
    places = jnp.where(tiles.own[..., 0], tiles.rows, len(x))
    return jnp.zeros((len(x), y.shape[-1])).at[places].set(y.astype(jnp.float32), mode="drop")


def batched_sums(x: Array, d_y: Array, sizes: Array) -> Array:
    tiles = _tiles(len(x), sizes)
    own = jnp.where(tiles.own, x[tiles.rows], 0)
    return jax.ops.segment_sum(
        einsum("trm,trn->tmn", own, d_y[tiles.rows]), tiles.group, len(sizes)
    )


def looped_product(x: Array, matrices: Array, sizes: Array) -> Array:
    tiles = _tiles(len(x), sizes)
    rows, bits = _padded_bits(x, tiles), as_bits(matrices)

    def write(n: Array, y: Array) -> Array:
        own, matrix = _tile(rows, tiles, n, x.dtype), bits[tiles.group[n]].view(x.dtype)
        # What runs past the group's end is 0, and the next group writes over it.
        product = einsum("rm,mn->rn", own, matrix)
        return jax.lax.dynamic_update_slice_in_dim(y, product, tiles.start[n], 0)

    empty = jnp.zeros((len(rows), matrices.shape[-1]))
    return jax.lax.fori_loop(0, tiles.used, write, empty)[: len(x)]


def looped_sums(x: Array, d_y: Array, sizes: Array) -> Array:
    tiles = _tiles(len(x), sizes)
    sides = [_padded_bits(side, tiles) for side in (x, d_y)]

    def add(n: Array, sums: Array) -> Array:
        product = summed_over_tokens(*(_tile(side, tiles, n, x.dtype) for side in sides))
        added = sums[tiles.group[n]] + product
        return jax.lax.dynamic_update_index_in_dim(sums, added, tiles.group[n], 0)

    return jax.lax.fori_loop(0, tiles.used, add, jnp.zeros((len(sizes), x.shape[1], d_y.shape[1])))


def _tiles(rows: int, sizes: Array, shortest: int = 8, longest: int = 512) -> _Tiles:
    """A tile is about half of a typical group, which wastes half a tile on average."""
    length = min(max(1 << (rows // len(sizes) // 4).bit_length(), shortest), longest)
    counts, index = -(-sizes // length), jnp.arange(rows // length + min(len(sizes), rows))
    last, ends = counts.cumsum(), sizes.cumsum()
    group = (last[:-1] <= index[:, None]).sum(1)
    start = (ends - sizes)[group] + (index - (last - counts)[group]) * length
    own = start[:, None] + jnp.arange(length) < ends[group, None]
    return _Tiles(group, start, own[..., None], last[-1])


def _without_the_rest(y: Array, sizes: Array) -> Array:
    return jnp.where(jnp.arange(len(y))[:, None] < sizes.sum(), y, 0)


def _padded_bits(x: Array, tiles: _Tiles) -> Array:
    return jnp.pad(as_bits(x), ((0, tiles.length), (0, 0)))


def _tile(bits: Array, tiles: _Tiles, n: Array, dtype: jnp.dtype) -> Array:
    rows = jax.lax.dynamic_slice_in_dim(bits, tiles.start[n], tiles.length)
    return jnp.where(tiles.own[n], rows, 0).view(dtype)


def _precision(x: Array) -> jax.lax.Precision:
    return jax.lax.Precision("highest" if x.dtype == jnp.float32 else "default")
