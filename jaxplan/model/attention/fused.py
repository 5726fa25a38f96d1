"""What the fused kernels share: the arithmetic of one tile of scores, and the gradient rule.

Attention and its gradients are three sums over tiles. Each sum belongs to one block of one head, so
nothing is written twice and results are deterministic. A platform supplies the `Sweep` that visits
the tiles. Scores are kept in base 2, in which the hardware exponentiates.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplan.model.attention.mask import MASKED, ForestMask
from jaxplan.model.remat import keep_attended

LOG2_E = math.log2(math.e)


class Queries(NamedTuple):
    """The queries' side of a tile.

    Only the gradients need the last three: the result's cotangent, the log of the softmax's
    denominator, and the dot product of the result with its cotangent.
    """

    vectors: Float[Array, "queries head_dim"]
    positions: Int[Array, " queries"]
    d_attended: Any = None
    log_mass: Any = None
    baseline: Any = None


class Keys(NamedTuple):
    vectors: Float[Array, "keys head_dim"]
    values: Float[Array, "keys head_dim"]
    ends: Int[Array, " keys"]
    expiry: Int[Array, " keys"]


class Tile(NamedTuple):
    """A block of queries against a block of keys, with the block that owns the sum down its side.

    Turning the tile for the keys' gradients spares transposing its scores.
    """

    queries: Queries
    keys: Keys
    first_query: Array
    first_key: Array
    by_keys: bool
    masked: bool
    cap: float

    def scores(self) -> tuple[Array, Array | float]:
        """The masked scores, and the slope of the cap at each."""
        scores, slope = capped(self._products(self.queries.vectors, self.keys.vectors), self.cap)
        if self.masked:
            scores = jnp.where(self._visible(scores.shape), scores, MASKED)
        return scores, slope

    def weights_and_score_gradients(self) -> tuple[Array, Array]:
        scores, slope = self.scores()
        weights = jnp.exp2(scores - self._per_query(self.queries.log_mass))
        d_weights = self._products(self.queries.d_attended, self.keys.values)
        return weights, weights * (d_weights - self._per_query(self.queries.baseline)) * slope

    def _visible(self, shape: tuple[int, ...]) -> Array:
        i = self.first_query + jax.lax.broadcasted_iota(jnp.int32, shape, int(self.by_keys))
        j = self.first_key + jax.lax.broadcasted_iota(jnp.int32, shape, int(not self.by_keys))
        recent = self._per_query(self.queries.positions) < self._per_key(self.keys.expiry)
        return (j <= i) & (i < self._per_key(self.keys.ends)) & recent

    def _products(self, of_queries: Array, of_keys: Array) -> Array:
        down, across = (of_keys, of_queries) if self.by_keys else (of_queries, of_keys)
        return matmul(down, across, contract=1)

    def _per_query(self, x: Array) -> Array:
        return x[None, :] if self.by_keys else x[:, None]

    def _per_key(self, x: Array) -> Array:
        return x[:, None] if self.by_keys else x[None, :]


class Attended(NamedTuple):
    """A running softmax. Until a query sees a key it holds junk, which that key erases."""

    peak: Float[Array, "queries 1"]
    mass: Float[Array, "queries 1"]
    total: Float[Array, "queries head_dim"]

    @classmethod
    def empty(cls, block: int, head_dim: int) -> Self:
        return cls(_zeros(block, 1) + MASKED, _zeros(block, 1), _zeros(block, head_dim))

    def add(self, tile: Tile) -> Self:
        return self.with_scores(tile.scores()[0], tile.keys.values)

    def with_scores(self, scores: Array, values: Array) -> Self:
        peak = jnp.maximum(self.peak, scores.max(1, keepdims=True))
        weights, decay = jnp.exp2(scores - peak), jnp.exp2(self.peak - peak)
        mass = self.mass * decay + weights.sum(1, keepdims=True)
        return type(self)(peak, mass, self.total * decay + matmul(weights, values))

    def results(self) -> tuple[Array, ...]:
        return self.total / self.mass, self.peak + jnp.log(self.mass) * LOG2_E


class QueryGradients(NamedTuple):
    d_queries: Float[Array, "queries head_dim"]

    @classmethod
    def empty(cls, block: int, head_dim: int) -> Self:
        return cls(_zeros(block, head_dim))

    def add(self, tile: Tile) -> Self:
        _, d_scores = tile.weights_and_score_gradients()
        return type(self)(self.d_queries + matmul(d_scores, tile.keys.vectors))

    def results(self) -> tuple[Array, ...]:
        return tuple(self)


class KeyGradients(NamedTuple):
    """One query head's share of the gradients of keys and values."""

    d_keys: Float[Array, "keys head_dim"]
    d_values: Float[Array, "keys head_dim"]

    @classmethod
    def empty(cls, block: int, head_dim: int) -> Self:
        return cls(_zeros(block, head_dim), _zeros(block, head_dim))

    def add(self, tile: Tile) -> Self:
        weights, d_scores = tile.weights_and_score_gradients()
        d_values = self.d_values + matmul(weights, tile.queries.d_attended)
        return type(self)(self.d_keys + matmul(d_scores, tile.queries.vectors), d_values)

    def results(self) -> tuple[Array, ...]:
        return tuple(self)


Sum = Attended | QueryGradients | KeyGradients

# Returns a sum's results for every head. Its arguments and results are whole arrays: vectors are
# [rows tokens heads head_dim], statistics [rows heads tokens] and the mask's parts [rows tokens].
Sweep = Callable[[type[Sum], Queries, Keys], list[Array]]


def result_shapes(kind: type[Sum], queries: Array) -> list[jax.ShapeDtypeStruct]:
    rows, tokens, heads, _ = queries.shape
    vectors = jax.ShapeDtypeStruct(queries.shape, queries.dtype)
    statistics = jax.ShapeDtypeStruct((rows, heads, tokens), jnp.float32)
    # Any head wider than 1 tells vectors from columns of statistics.
    results = jax.eval_shape(lambda: kind.empty(tokens, head_dim=2).results())
    return [statistics if result.shape[1] == 1 else vectors for result in results]


def tile_masks(
    kind: type[Sum], queries: Queries, keys: Keys, query_block: int, key_block: int
) -> tuple[Bool[Array, "rows owners others"], Bool[Array, "rows owners others"]]:
    """The tiles that a sum needs, and those of them in which the mask hides nothing."""
    rows, tokens = keys.ends.shape
    mask = ForestMask(keys.ends, queries.positions, keys.expiry)
    needed = mask.needed_blocks(query_block, key_block)
    first_query = jnp.arange(0, tokens, query_block)[:, None]
    last_key = jnp.arange(0, tokens, key_block) + key_block - 1
    ends, expiry = (x.reshape(rows, 1, -1, key_block).min(-1) for x in (mask.ends, mask.expiry))
    deepest = mask.positions.reshape(rows, -1, 1, query_block).max(-1)
    clear = (last_key <= first_query) & (first_query + query_block <= ends) & (deepest < expiry)
    return (needed.mT, clear.mT) if kind is KeyGradients else (needed, clear)


def capped(scores: Array, cap: float) -> tuple[Array, Array | float]:
    """The scores in base 2, and the slope of the cap at each."""
    if not cap:
        return scores * LOG2_E, 1.0
    squashed = jnp.tanh(scores * (1 / cap))
    return squashed * (cap * LOG2_E), 1 - squashed * squashed


def _zeros(*shape: int) -> Array:
    return jnp.zeros(shape, jnp.float32)


def matmul(a: Array, b: Array, contract: int = 0) -> Array:
    # Named even for bfloat16, for which the TPU refuses a caller's default of "highest".
    precision = "highest" if b.dtype == jnp.float32 else "default"
    dimensions = (((1,), (contract,)), ((), ()))
    return jax.lax.dot_general(a.astype(b.dtype), b, dimensions, precision, jnp.float32)


def _forward(
    sweep: Sweep, q: Array, k: Array, v: Array, mask: ForestMask, sinks: Array | None
) -> tuple[Array, tuple]:
    queries, keys = Queries(q, mask.positions), Keys(k, v, mask.ends, mask.expiry)
    attended, log_mass = sweep(Attended, queries, keys)
    if sinks is not None:  # A sink only adds to the softmax's denominator.
        without, log_mass = log_mass, jnp.logaddexp2(log_mass, sinks[:, None] * LOG2_E)
        attended = (attended * jnp.exp2(without - log_mass).mT[..., None]).astype(q.dtype)
    attended, log_mass = map(keep_attended, (attended, log_mass))
    return attended, (queries._replace(log_mass=log_mass), keys, sinks, attended)


def _backward(sweep: Sweep, saved: tuple, d_attended: Array) -> tuple[Array | None, ...]:
    queries, keys, sinks, attended = saved
    baseline = (attended.astype(jnp.float32) * d_attended).sum(-1).mT
    queries = queries._replace(d_attended=d_attended, baseline=baseline)
    rows, tokens, kv_heads, head_dim = keys.vectors.shape
    (dq,) = sweep(QueryGradients, queries, keys)
    # A group is summed afterwards, or a shared trunk's few blocks would hold up all the others.
    shares = sweep(KeyGradients, queries, keys)
    dk, dv = (x.reshape(rows, tokens, kv_heads, -1, head_dim).sum(3) for x in shares)
    if sinks is None:
        return dq, dk, dv, None, None
    weights = jnp.exp2(sinks[:, None] * LOG2_E - queries.log_mass)
    return dq, dk, dv, None, -(weights * baseline).sum((0, 2))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def attention(
    sweep: Sweep, queries: Array, keys: Array, values: Array, mask: ForestMask, sinks: Array | None
) -> Array:
    return _forward(sweep, queries, keys, values, mask, sinks)[0]


attention.defvjp(_forward, _backward)
