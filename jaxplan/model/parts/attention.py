"""Softmax attention, with rotary positions and grouped queries."""

import dataclasses
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxplan.core.errors import InputError
from jaxplan.model.parts.base import FLOAT32, Heads, Hidden, Memory, Mixer, Shapes, Visit, Weights
from jaxplan.model.parts.weights import Matrix, Norm, Values, Weight

NO_WINDOW = 1 << 30
_PROJECTED = {"keys and values": ("key", "value"), "keys": ("key",), None: ()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rope:
    """Rotary positions. Scaled forms multiply each frequency by its own factor, which may be 0."""

    theta: float = 10_000.0
    factors: tuple[float, ...] = ()
    gain: float = 1.0
    # LongRoPE has other factors for a context that is longer than the model's first.
    long_factors: tuple[float, ...] = ()
    short_context: int = 0

    def frequencies(self, count: int, context: int) -> np.ndarray:
        is_long = self.long_factors and context > self.short_context
        factors = np.array((self.long_factors if is_long else self.factors) or 1.0)
        return (self.theta ** (-np.arange(count) / count) * factors).astype(np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention(Mixer):
    heads: int
    kv_heads: int
    head_dim: int
    rope: Rope = Rope()
    rotated: int | None = None  # How much of a head is rotated, if not all.
    window: int = NO_WINDOW  # A token attends to those fewer positions back than this.
    score_scale: float | None = None  # By default, head_dim ** -0.5.
    cap: float = 0.0
    qk_norm: Literal["each head", "all heads"] | None = None
    value_norm: bool = False
    biases: tuple[str, ...] = ()
    gated: bool = False  # Each head's query comes with a gate on its result.
    sinks: bool = False  # Each head has one more score, whose value is 0.
    # Gemma 4 may take the keys as values, or both from the layer `source`, which names itself too.
    projects: Literal["keys and values", "keys"] | None = "keys and values"
    source: int | None = None

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads or (self.rotated or self.head_dim) % 2:
            raise InputError(
                f"A model's heads ({self.heads}) must be a multiple of its kv_heads "
                f"({self.kv_heads}), and its head_dim ({self.rotated or self.head_dim}) be even."
            )

    def weights(self, width: int) -> dict[str, Weight]:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        sizes = {"query": queries * (1 + self.gated), "key": keys, "value": keys}
        names = ("query", *_PROJECTED[self.projects])
        own: dict[str, Weight] = {n: Matrix(width, sizes[n], bias=n in self.biases) for n in names}
        own["output"] = Matrix(queries, width, "inputs", bias="output" in self.biases)
        for name in names[:2] if self.qk_norm else ():
            is_whole = self.qk_norm == "all heads"
            own[f"{name}_norm"] = Norm(sizes[name] if is_whole else self.head_dim)
        return own | ({"sinks": Values((self.heads,))} if self.sinks else {})

    def __call__(self, weights: Weights, x: Hidden, visit: Visit) -> Hidden:
        window, *rotation = visit.prepared
        dtype = visit.dtype

        def by_head(name: str, count: int) -> Array:
            return getattr(weights, name)(x, dtype).reshape(*x.shape[:-1], count, -1)

        def turned(name: str, heads: Array) -> Array:
            if self.qk_norm:
                norm = getattr(weights, f"{name}_norm")
                heads = norm(heads.reshape(*x.shape[:-1], -1, len(norm.scale))).reshape(heads.shape)
            return _rotate(heads, *rotation)

        q, *gate = jnp.split(by_head("query", self.heads), 1 + self.gated, axis=-1)
        q = turned("query", q) * (self.score_scale or self.head_dim**-0.5)
        pair = None
        if self.projects:
            k = by_head("key", self.kv_heads)
            v = k if self.projects == "keys" else by_head("value", self.kv_heads)
            v = weights.key_norm.unscaled(v) if self.value_norm else v
            pair = turned("key", k).astype(dtype), v.astype(dtype)
        sinks = weights.sinks[...] if self.sinks else None
        heads = Heads(q.astype(dtype), pair, window, self.cap, sinks, self.source)
        attended = visit.sequences.attend(visit, heads)
        attended = attended * jax.nn.sigmoid(gate[0]) if gate else attended
        return weights.output(attended.reshape(*x.shape[:-1], -1), dtype)

    def prepared(self, positions: Array, context: int) -> tuple[Array, Array, Array]:
        frequencies = self.rope.frequencies((self.rotated or self.head_dim) // 2, context)
        angles, gain = positions[..., None, None] * frequencies, self.rope.gain
        return jnp.int32(self.window), gain * jnp.cos(angles), gain * jnp.sin(angles)

    def stackable(self) -> Self:
        return dataclasses.replace(self, rope=Rope(), window=NO_WINDOW)

    def flops(self, positions: np.ndarray) -> float:
        return 12 * self.heads * self.head_dim * int(np.minimum(positions + 1, self.window).sum())

    def memory(self, width: int, narrow: int) -> Memory:
        return Memory(kept=self.heads * (narrow * self.head_dim + FLOAT32))

    def cached_tokens(self) -> Shapes:
        names = ("keys", "values") if self.projects else ()
        return dict.fromkeys(names, (self.kv_heads, self.head_dim))

    @property
    def shares(self) -> int:
        return self.kv_heads

    @property
    def total_heads(self) -> int:
        return self.heads


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second, rest = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
