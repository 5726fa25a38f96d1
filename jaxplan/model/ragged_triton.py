"""Ragged products in Triton, which read each group's matrix where it lies."""

import dataclasses

import jax
import jax.numpy as jnp
import jax_triton
import triton
import triton.language as tl
from jaxtyping import Array, Float, Int

from jaxplan.model.attention.triton import matmul


@dataclasses.dataclass(frozen=True)
class Sizes:
    """Rows go from `m` to `n` numbers. A program sums `step` terms at a time for its block."""

    m: int
    n: int
    down: int
    across: int
    step: int


def _blocks(x: Array) -> tuple[int, int]:
    """A block's side and step. Full precision bypasses the tensor cores, and compiles slowly."""
    return (32, 16) if x.dtype == jnp.float32 else (128, 64)


def product(
    x: Float[Array, "rows m"],
    matrices: Float[Array, "groups m n"],
    tiles: Int[Array, "tiles 3"],
    length: int,
    transposed: bool,
) -> Float[Array, "rows n"]:
    """A tile is a group, a first row and a count up to `length`. Rows in no tile hold junk."""
    sizes = Sizes(x.shape[1], matrices.shape[1 if transposed else 2], length, *_blocks(x))
    return jax_triton.triton_call(
        *(x, matrices, tiles),
        kernel=_product,
        out_shape=[jax.ShapeDtypeStruct((len(x), sizes.n), x.dtype)],
        grid=(len(tiles) * triton.cdiv(sizes.n, sizes.across),),
        num_warps=4,
        num_stages=3,
        name="ragged_product",
        transposed=transposed,
        sizes=sizes,
    )[0]


def sums(x: Array, d_y: Array, counts: Int[Array, " groups"]) -> Float[Array, "groups m n"]:
    """`x.T @ d_y` over the rows of each group."""
    side, step = _blocks(x)
    sizes = Sizes(x.shape[1], d_y.shape[1], side, side, step)
    return jax_triton.triton_call(
        *(x, d_y, jnp.pad(counts.cumsum(), (1, 0))),
        kernel=_sums,
        out_shape=[jax.ShapeDtypeStruct((len(counts), sizes.m, sizes.n), x.dtype)],
        grid=(triton.cdiv(sizes.n, side), triton.cdiv(sizes.m, side), len(counts)),
        num_warps=4,
        num_stages=3,
        name="ragged_sums",
        sizes=sizes,
    )[0]


@triton.jit
def _product(x, matrices, tiles, y, transposed: tl.constexpr, sizes: tl.constexpr):
    blocks = (sizes.n + sizes.across - 1) // sizes.across
    tile = tiles + 3 * (tl.program_id(0) // blocks)  # Programs that run together share their rows.
    group, start, count = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    own = tl.arange(0, sizes.down)[:, None]
    rows = start.to(tl.int64) + own
    j = tl.program_id(0) % blocks * sizes.across + tl.arange(0, sizes.across)[None, :]
    matrix = matrices + group * sizes.m * sizes.n
    total = tl.zeros((own + j).shape, tl.float32)
    for first in range(0, tl.where(count > 0, sizes.m, 0), sizes.step):
        k = first + tl.arange(0, sizes.step)
        left = tl.load(x + rows * sizes.m + k[None, :], (own < count) & (k[None, :] < sizes.m), 0.0)
        at = j * sizes.m + k[:, None] if transposed else k[:, None] * sizes.n + j
        total += matmul(left, tl.load(matrix + at, (k[:, None] < sizes.m) & (j < sizes.n), 0.0))
    tl.store(y + rows * sizes.n + j, total, (own < count) & (j < sizes.n))


@triton.jit
def _sums(x, d_y, borders, d_matrices, sizes: tl.constexpr):
    group = tl.program_id(2).to(tl.int64)
    i = tl.program_id(1) * sizes.down + tl.arange(0, sizes.down)[:, None]
    j = tl.program_id(0) * sizes.across + tl.arange(0, sizes.across)[None, :]
    end, total = tl.load(borders + group + 1), tl.zeros((i + j).shape, tl.float32)
    for first in range(tl.load(borders + group), end, sizes.step):
        rows = (first + tl.arange(0, sizes.step)).to(tl.int64)
        left = tl.load(x + rows[None, :] * sizes.m + i, (rows[None, :] < end) & (i < sizes.m), 0.0)
        is_real = (rows[:, None] < end) & (j < sizes.n)
        total += matmul(left, tl.load(d_y + rows[:, None] * sizes.n + j, is_real, 0.0))
    tl.store(d_matrices + (group * sizes.m + i) * sizes.n + j, total, (i < sizes.m) & (j < sizes.n))
