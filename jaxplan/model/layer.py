"""One layer of the decoder: pre-norm, rotary positions, grouped queries and a gated MLP."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.matmul import matmul
from jaxplan.model.remat import keep_projected

Hidden = Float[Array, "*batch width"]

INIT_SCALE = 0.02
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}


class Linear(nnx.Module):
    def __init__(self, config: DecoderConfig, name: str, rngs: nnx.Rngs, scale: float = 1) -> None:
        inputs, outputs = config.projections[name]
        self.kernel = nnx.Param(rngs.normal((inputs, outputs)) * scale * inputs**-0.5)
        self.bias = nnx.Param(jnp.zeros(outputs)) if name in config.biases else None
        self.adapter = config.adapter if config.adapter and name in config.adapter.targets else None
        if self.adapter:
            rank, bound = self.adapter.rank, inputs**-0.5
            self.lora_a = nnx.Param(rngs.uniform((inputs, rank), minval=-bound, maxval=bound))
            self.lora_b = nnx.Param(jnp.zeros((rank, outputs)))

    def __call__(self, x: Array, dtype: str) -> Array:
        # Added to a rounded product, an adapter's small change would be rounded away.
        y = matmul(x, self.kernel[...], dtype, "float32" if self.adapter else dtype)
        if self.adapter:
            low_rank = keep_projected(matmul(x, self.lora_a[...], dtype, dtype), dtype)
            y += matmul(low_rank, self.lora_b[...], dtype, dtype) * self.adapter.scale
        return keep_projected(y if self.bias is None else y + self.bias[...], dtype)


class RMSNorm(nnx.Module):
    def __init__(self, config: DecoderConfig, width: int) -> None:
        self.eps, self.offset = config.norm_eps, config.norm_offset
        self.scale = nnx.Param(jnp.ones(width) - self.offset)

    def __call__(self, x: Array) -> Array:
        return _rms_norm(x, self.scale[...] + self.offset, self.eps)


class Layer(nnx.Module):
    def __init__(self, config: DecoderConfig, rngs: nnx.Rngs) -> None:
        def norm(width: int, wanted: bool) -> RMSNorm | None:
            return RMSNorm(config, width) if wanted else None

        # Each layer starts as a small change to the embedding that it is given.
        residual_scale = INIT_SCALE * (2 * config.layers) ** -0.5
        self.config = config
        self.attention_norm = RMSNorm(config, config.width)
        self.query = Linear(config, "query", rngs)
        self.key = Linear(config, "key", rngs)
        self.value = Linear(config, "value", rngs)
        self.query_norm = norm(config.head_dim, config.qk_norm)
        self.key_norm = norm(config.head_dim, config.qk_norm)
        self.output = Linear(config, "output", rngs, residual_scale)
        self.output_norm = norm(config.width, config.post_norms)
        self.mlp_norm = RMSNorm(config, config.width)
        self.gate = Linear(config, "gate", rngs)
        self.up = Linear(config, "up", rngs)
        self.down = Linear(config, "down", rngs, residual_scale)
        self.down_norm = norm(config.width, config.post_norms)

    def attention(
        self,
        x: Hidden,
        rotation: tuple[Array, Array],
        attend: Callable[[Array, Array, Array], tuple[Array, Any]],
        dtype: str,
    ) -> tuple[Hidden, Any]:
        """What attention adds to the residual stream, and the cache that `attend` returns."""
        normed, head_dim = self.attention_norm(x), self.config.head_dim
        q, k, v = (
            project(normed, dtype).reshape(*x.shape[:-1], -1, head_dim)
            for project in (self.query, self.key, self.value)
        )
        if self.query_norm and self.key_norm:
            q, k = self.query_norm(q), self.key_norm(k)
        q = _rotate(q, *rotation) * (self.config.score_scale or head_dim**-0.5)
        attended, cache = attend(*(x.astype(dtype) for x in (q, _rotate(k, *rotation), v)))
        added = self.output(attended.reshape(*x.shape[:-1], -1), dtype)
        return self.output_norm(added) if self.output_norm else added, cache

    def mlp(self, x: Hidden, dtype: str) -> Hidden:
        normed, activation = self.mlp_norm(x), _ACTIVATIONS[self.config.activation]
        added = self.down(activation(self.gate(normed, dtype)) * self.up(normed, dtype), dtype)
        return self.down_norm(added) if self.down_norm else added


def _inverse_rms(x: Array, eps: float) -> Array:
    return jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + eps)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _rms_norm(x: Array, scale: Array, eps: float) -> Array:
    return x * _inverse_rms(x, eps) * scale


def _rms_norm_backward(eps: float, saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    """The norm's gradients, from one array. Autodiff's sums take a CPU twenty times as long."""
    x, scale = saved
    inverse = _inverse_rms(x, eps)
    both = (d_y * x * inverse).reshape(-1, len(scale))
    along_x = jnp.dot(both, scale, precision="highest").reshape(inverse.shape) / len(scale)
    return (d_y * scale - x * inverse * along_x) * inverse, both.sum(0)


_rms_norm.defvjp(lambda x, scale, eps: (_rms_norm(x, scale, eps), (x, scale)), _rms_norm_backward)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
