"""Forest attention for NVIDIA GPUs, in Triton itself, for any version of JAX.

The three kernels are the sums of `fused`, whose arithmetic they repeat in Triton's language. Each
has a program for a head, a block and a row.
"""

import dataclasses
import functools
import os

import jax
import jax_triton
import triton
import triton.language as tl
from jax.interpreters import partial_eval
from jax_triton import triton_lib
from jaxtyping import Array, Float

from jaxplan.model.attention import fused, gpu_tiles, mask
from jaxplan.model.attention.fused import Keys, Queries, Sum

LOG2_E, MASKED = tl.constexpr(fused.LOG2_E), tl.constexpr(mask.MASKED)

# jax-triton 0.4.1 has a rule for dead code that JAX 0.12 can't call. JAX's own default is right.
partial_eval.dce_rules.pop(triton_lib.triton_kernel_call_p, None)
# Triton writes PTX for its own assembler. XLA's may be CUDA 12's, so Triton must take that too.
triton.knobs.nvidia.ptxas_blackwell = triton.knobs.nvidia.ptxas.path
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What a kernel is compiled for. `group` query heads share a head of keys."""

    tokens: int
    heads: int
    group: int
    head_dim: int
    owned: int
    visited: int
    cap: float


def attention(
    queries: Float[Array, "rows tokens heads head_dim"],
    keys: Float[Array, "rows tokens kv_heads head_dim"],
    values: Float[Array, "rows tokens kv_heads head_dim"],
    mask: mask.ForestMask,
    *,
    cap: float = 0.0,
    sinks: Float[Array, " heads"] | None = None,
) -> Float[Array, "rows tokens heads head_dim"]:
    """Attends within forests. Queries come scaled, and `cap` makes a score cap * tanh(s / cap)."""
    sweep = functools.partial(_sweep, cap=cap)
    return gpu_tiles.attention(sweep, queries, keys, values, mask, sinks)


def _sweep(kind: type[Sum], queries: Queries, keys: Keys, *, cap: float) -> list[Array]:
    rows, tokens, heads, head_dim = queries.vectors.shape
    tiling, group = gpu_tiles.tiling_for(kind, queries.vectors), heads // keys.vectors.shape[2]
    kernels = {fused.Attended: _attended, fused.QueryGradients: _query_gradients}
    return jax_triton.triton_call(
        *jax.tree.leaves((gpu_tiles.schedule_for(kind, tiling, queries, keys), keys, queries)),
        kernel=kernels.get(kind, _key_gradients),
        out_shape=fused.result_shapes(kind, queries.vectors),
        grid=(heads, tokens // tiling.owned, rows),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        name=f"forest_{kind.__name__}",
        sizes=Sizes(tokens, heads, group, head_dim, tiling.owned, tiling.visited, cap),
    )


# fmt: off
@triton.jit
def _attended(
    order, clear, needed, keys, values, ends, expiry, queries, positions,
    attended, log_masses, sizes: tl.constexpr,
):
    block = tl.num_programs(1) - 1 - tl.program_id(1)  # The longest loops start first.
    i = block * sizes.owned + tl.arange(0, sizes.owned)
    q = tl.load(queries + _vectors(i, 1, sizes))
    peak, mass = tl.full(i.shape, MASKED, tl.float32), tl.zeros(i.shape, tl.float32)
    total = tl.zeros(q.shape, tl.float32)
    for masked in tl.static_range(2):
        first, last = _tiles(clear, needed, block, masked, sizes)
        for n in range(first, last):
            j = _visited(order, block, n, sizes)
            at = _vectors(j, sizes.group, sizes)
            scores, _ = capped_scores(q, tl.load(keys + at), sizes.cap)
            if masked:
                scores = _masked(scores, i[:, None], j[None, :], positions, ends, expiry, sizes)
            peak, mass, total = add_to_softmax(peak, mass, total, scores, tl.load(values + at))
    tl.store(attended + _vectors(i, 1, sizes), total / mass[:, None])
    tl.store(log_masses + _statistics(i, sizes), peak + tl.log2(mass))


@triton.jit
def _query_gradients(
    order, clear, needed, keys, values, ends, expiry, queries, positions,
    d_attended, log_masses, baselines, d_queries, sizes: tl.constexpr,
):
    block = tl.num_programs(1) - 1 - tl.program_id(1)
    i = block * sizes.owned + tl.arange(0, sizes.owned)
    own, of_queries = _vectors(i, 1, sizes), _statistics(i, sizes)
    q, d_out = tl.load(queries + own), tl.load(d_attended + own)
    log_mass, baseline = tl.load(log_masses + of_queries), tl.load(baselines + of_queries)
    total = tl.zeros(q.shape, tl.float32)
    for masked in tl.static_range(2):
        first, last = _tiles(clear, needed, block, masked, sizes)
        for n in range(first, last):
            j = _visited(order, block, n, sizes)
            at = _vectors(j, sizes.group, sizes)
            k = tl.load(keys + at)
            scores, slope = capped_scores(q, k, sizes.cap)
            if masked:
                scores = _masked(scores, i[:, None], j[None, :], positions, ends, expiry, sizes)
            d_weights = matmul(d_out, tl.trans(tl.load(values + at))) - baseline[:, None]
            total += matmul(tl.exp2(scores - log_mass[:, None]) * d_weights * slope, k)
    tl.store(d_queries + own, total)


@triton.jit
def _key_gradients(
    order, clear, needed, keys, values, ends, expiry, queries, positions,
    d_attended, log_masses, baselines, d_keys, d_values, sizes: tl.constexpr,
):
    block = tl.program_id(1)
    j = block * sizes.owned + tl.arange(0, sizes.owned)
    own = _vectors(j, sizes.group, sizes)
    k, v = tl.load(keys + own), tl.load(values + own)
    d_k, d_v = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.float32)
    for masked in tl.static_range(2):
        first, last = _tiles(clear, needed, block, masked, sizes)
        for n in range(first, last):
            i = _visited(order, block, n, sizes)
            at, of_queries = _vectors(i, 1, sizes), _statistics(i, sizes)
            q, d_out = tl.load(queries + at), tl.load(d_attended + at)
            scores, slope = capped_scores(k, q, sizes.cap)
            if masked:
                scores = _masked(scores, i[None, :], j[:, None], positions, ends, expiry, sizes)
            weights = tl.exp2(scores - tl.load(log_masses + of_queries)[None, :])
            d_weights = matmul(v, tl.trans(d_out)) - tl.load(baselines + of_queries)[None, :]
            d_v += matmul(weights, d_out)
            d_k += matmul(weights * d_weights * slope, q)
    tl.store(d_keys + _vectors(j, 1, sizes), d_k)
    tl.store(d_values + _vectors(j, 1, sizes), d_v)
# fmt: on


@triton.jit
def capped_scores(down, across, cap: tl.constexpr):
    """A tile of scores in base 2, and the slope of the cap at each."""
    scores = matmul(down, tl.trans(across))
    if cap > 0:
        squashed = 1 - 2 / (tl.exp2(scores * (2 * LOG2_E / cap)) + 1)  # This is tanh.
        scores, slope = squashed * cap, 1 - squashed * squashed
    else:
        slope = 1.0
    return scores * LOG2_E, slope


@triton.jit
def add_to_softmax(peak, mass, total, scores, values):
    higher = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
    total = total * decay[:, None] + matmul(weights, values)
    return higher, mass * decay + tl.sum(weights, 1), total


@triton.jit
def matmul(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def _masked(scores, i, j, positions, ends, expiry, sizes: tl.constexpr):
    row = tl.program_id(2) * sizes.tokens
    recent = tl.load(positions + row + i) < tl.load(expiry + row + j)
    return tl.where((j <= i) & (i < tl.load(ends + row + j)) & recent, scores, MASKED)


@triton.jit
def _tiles(clear, needed, block, masked: tl.constexpr, sizes: tl.constexpr):
    """The range of the schedule in which tiles are `masked`, or else are clear."""
    owner = tl.program_id(2) * (sizes.tokens // sizes.owned) + block
    first, last = 0, tl.load(clear + owner)
    if masked:
        first, last = last, tl.load(needed + owner)
    return first, last


@triton.jit
def _visited(order, block, n, sizes: tl.constexpr):
    owner = tl.program_id(2) * (sizes.tokens // sizes.owned) + block
    other = tl.load(order + owner * (sizes.tokens // sizes.visited) + n)
    return other * sizes.visited + tl.arange(0, sizes.visited)


@triton.jit
def _vectors(tokens, group: tl.constexpr, sizes: tl.constexpr):
    """Offsets in an array of [rows tokens heads head_dim], which has a head for each `group`."""
    width = sizes.heads // group * sizes.head_dim
    start = tl.program_id(2).to(tl.int64) * sizes.tokens * width
    start += tl.program_id(0) // group * sizes.head_dim
    return start + (tokens[:, None] * width + tl.arange(0, sizes.head_dim)[None, :])


@triton.jit
def _statistics(tokens, sizes: tl.constexpr):
    return (tl.program_id(2) * sizes.heads + tl.program_id(0)) * sizes.tokens + tokens
