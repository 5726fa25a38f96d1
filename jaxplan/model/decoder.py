"""The decoder: pre-norm, rotary positions, grouped queries and a gated MLP, with scanned layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxplan.core.errors import InputError

Params = dict[str, Any]
Hidden = Float[Array, "*batch width"]
# (queries, keys, values, layer, cache) -> (attended, cache). Training and generation differ only
# in this function. Queries are [rows, tokens, heads, head_dim]; keys and values have kv_heads.
Attend = Callable[[Array, Array, Array, Array, Any], tuple[Array, Any]]

_VOCABULARY_MULTIPLE = 128
_INIT_SCALE = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The architecture. It is stored with the weights."""

    vocab_size: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    context: int
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-6
    qk_norm: bool = True
    tied_head: bool = True

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads or self.head_dim % 2:
            raise InputError("tiny.heads must be a multiple of kv_heads, and head_dim be even.")

    @property
    def padded_vocab_size(self) -> int:
        """The rows of the embedding, which must divide among devices. The extra ones never win."""
        return -(-self.vocab_size // _VOCABULARY_MULTIPLE) * _VOCABULARY_MULTIPLE


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compute:
    """How to run a decoder. Weights and the residual stream are float32 whatever `dtype` is."""

    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: Literal["none", "matmuls", "full"] = "none"


class Activations(NamedTuple):
    hidden: Float[Array, "rows tokens width"]
    by_layer: Float[Array, "layers rows tokens width"]
    cache: Any


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, scale: float = 1.0) -> None:
        self.kernel = nnx.Param(rngs.normal((inputs, outputs)) * scale * inputs**-0.5)

    def __call__(self, x: Array, dtype: str) -> Array:
        return _matmul(x, self.kernel[...], dtype)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, eps: float) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.eps = eps

    def __call__(self, x: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.eps) * self.scale[...]


class Layer(nnx.Module):
    def __init__(self, config: DecoderConfig, rngs: nnx.Rngs) -> None:
        width, head_dim, eps = config.width, config.head_dim, config.norm_eps
        # Each layer starts as a small change to the embedding that it is given.
        residual_scale = _INIT_SCALE * (2 * config.layers) ** -0.5
        self.head_dim = head_dim
        self.attention_norm = RMSNorm(width, eps)
        self.query = Linear(width, config.heads * head_dim, rngs)
        self.key = Linear(width, config.kv_heads * head_dim, rngs)
        self.value = Linear(width, config.kv_heads * head_dim, rngs)
        self.query_norm = RMSNorm(head_dim, eps) if config.qk_norm else None
        self.key_norm = RMSNorm(head_dim, eps) if config.qk_norm else None
        self.output = Linear(config.heads * head_dim, width, rngs, residual_scale)
        self.mlp_norm = RMSNorm(width, eps)
        self.gate = Linear(width, config.mlp_width, rngs)
        self.up = Linear(width, config.mlp_width, rngs)
        self.down = Linear(config.mlp_width, width, rngs, residual_scale)

    def __call__(
        self,
        x: Hidden,
        rotation: tuple[Array, Array],
        attend: Callable[[Array, Array, Array], tuple[Array, Any]],
        dtype: str,
    ) -> tuple[Hidden, Any]:
        normed = self.attention_norm(x)
        q, k, v = (
            project(normed, dtype).reshape(*x.shape[:-1], -1, self.head_dim)
            for project in (self.query, self.key, self.value)
        )
        if self.query_norm and self.key_norm:
            q, k = self.query_norm(q), self.key_norm(k)
        q, k = _rotate(q, *rotation) * self.head_dim**-0.5, _rotate(k, *rotation)
        attended, cache = attend(q.astype(dtype), k.astype(dtype), v.astype(dtype))
        x += self.output(attended.reshape(*x.shape[:-1], -1), dtype)
        normed = self.mlp_norm(x)
        x += self.down(jax.nn.silu(self.gate(normed, dtype)) * self.up(normed, dtype), dtype)
        return x, cache


class Decoder(nnx.Module):
    def __init__(self, config: DecoderConfig, compute: Compute, rngs: nnx.Rngs) -> None:
        self.config, self.compute = config, compute
        table = (config.padded_vocab_size, config.width)
        self.embedding = nnx.Param(rngs.normal(table) * _INIT_SCALE)
        stack = nnx.vmap(lambda key: Layer(config, nnx.Rngs(key)))
        self.layers = stack(jax.random.split(rngs(), config.layers))
        self.final_norm = RMSNorm(config.width, config.norm_eps)
        self.head = None if config.tied_head else nnx.Param(rngs.normal(table) * _INIT_SCALE)

    def __call__(
        self,
        tokens: Int[Array, "rows tokens"],
        positions: Int[Array, "rows tokens"],
        attend: Attend,
        cache: Any = None,
    ) -> Activations:
        half = self.config.head_dim // 2
        angles = positions[..., None, None] * self.config.rope_theta ** (-jnp.arange(half) / half)
        rotation = jnp.cos(angles), jnp.sin(angles)
        structure, stacked = nnx.split(self.layers)

        def run_layer(carry: tuple[Hidden, Any], scanned: tuple[Array, Any]) -> tuple[Any, Hidden]:
            (x, cache), (index, weights) = carry, scanned
            x, cache = nnx.merge(structure, weights)(
                x, rotation, lambda q, k, v: attend(q, k, v, index, cache), self.compute.dtype
            )
            return (x, cache), x

        policies = {"full": None, "matmuls": jax.checkpoint_policies.dots_saveable}
        body: Callable[..., Any] = run_layer
        if self.compute.remat != "none":
            body = jax.checkpoint(run_layer, policy=policies[self.compute.remat])
        (hidden, cache), by_layer = jax.lax.scan(
            body, (self.embedding[...][tokens], cache), (jnp.arange(self.config.layers), stacked)
        )
        return Activations(hidden, by_layer, cache)

    def logits(self, hidden: Hidden) -> Float[Array, "*batch padded_vocab"]:
        """Applies the final norm and the output head, to the last layer's state or any other."""
        head = self.embedding if self.head is None else self.head
        logits = _matmul(self.final_norm(hidden), head[...].T, self.compute.dtype)
        return jnp.where(jnp.arange(logits.shape[-1]) < self.config.vocab_size, logits, -1e30)


def initial_params(config: DecoderConfig, key: Array) -> Params:
    return nnx.to_pure_dict(nnx.state(Decoder(config, Compute(), nnx.Rngs(key))))


def param_shapes(config: DecoderConfig) -> Params:
    return jax.eval_shape(functools.partial(initial_params, config), jax.random.key(0))


def bind(config: DecoderConfig, compute: Compute, params: Params) -> Decoder:
    """The decoder with these weights. It is cheap, and meant to be called inside `jax.jit`."""
    return nnx.merge(_structure(config, compute), params)


@functools.cache
def _structure(config: DecoderConfig, compute: Compute) -> nnx.GraphDef[Decoder]:
    return nnx.graphdef(nnx.eval_shape(lambda: Decoder(config, compute, nnx.Rngs(0))))


def _matmul(x: Array, kernel: Array, dtype: str) -> Array:
    return jnp.dot(x.astype(dtype), kernel.astype(dtype), preferred_element_type=jnp.float32)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
