"""The weights that a part can declare: their shapes, their split over devices, and their module."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from jaxplan.model.adapted_matmul import adapted_matmul
from jaxplan.model.flax_nnx import nnx
from jaxplan.model.matmul import matmul
from jaxplan.model.quantising import dequantised, quantised
from jaxplan.model.remat import keep_projected
from jaxplan.model.sharding import GATHERED, WEIGHTS

if TYPE_CHECKING:
    from jaxplan.model.architecture import DecoderConfig

INIT_SCALE = 0.02

# How each of a weight's arrays is split, by its path within the weight.
Splits = dict[tuple[str, ...], P]


@dataclasses.dataclass(frozen=True)
class Matrix:
    """A linear map, or one for each of `experts`, of which a token uses `active`.

    `tensor` is the side that the mesh's tensor axis splits. One that is split by its inputs writes
    to the residual stream.
    """

    inputs: int
    outputs: int
    tensor: Literal["inputs", "outputs"] | None = "outputs"
    bias: bool = False
    experts: int = 0
    active: int = 1

    @property
    def size(self) -> int:
        return self.inputs * self.outputs * (self.experts or 1)

    @property
    def active_size(self) -> int:
        return self.inputs * self.outputs * self.active

    def splits(self) -> Splits:
        each, rest = (("expert",), GATHERED) if self.experts else ((), WEIGHTS)
        sides = {"inputs": ("tensor", rest), "outputs": (rest, "tensor"), None: (rest, None)}
        inputs, outputs = sides[self.tensor]
        return {
            ("kernel",): P(*each, inputs, outputs),
            ("scales",): P(*each, None, outputs),
            ("lora_a",): P(inputs, None),
            ("lora_b",): P(None, outputs),
        }

    def build(self, config: "DecoderConfig", name: str, rngs: nnx.Rngs) -> "Linear":
        return Linear(self, config, name, rngs)


@dataclasses.dataclass(frozen=True)
class Norm:
    """An RMS norm. One that is `plain` stores its scale as it is, in any family."""

    width: int
    plain: bool = False

    def splits(self) -> Splits:
        return {}

    def build(self, config: "DecoderConfig", name: str, rngs: nnx.Rngs) -> "RMSNorm":
        return RMSNorm(self.width, config.norm_eps, 0.0 if self.plain else config.norm_offset)


@dataclasses.dataclass(frozen=True)
class Values:
    """A small array that stays in float32, whole on each device."""

    shape: tuple[int, ...]
    mean: float = 0.0

    def splits(self) -> Splits:
        return {}

    def build(self, config: "DecoderConfig", name: str, rngs: nnx.Rngs) -> nnx.Param:
        return nnx.Param(self.mean + INIT_SCALE * rngs.normal(self.shape))


Weight = Matrix | Norm | Values


class Linear(nnx.Module):
    def __init__(self, shape: Matrix, config: "DecoderConfig", name: str, rngs: nnx.Rngs) -> None:
        inputs, outputs, each = shape.inputs, shape.outputs, (shape.experts,) * bool(shape.experts)
        # Each layer starts as a small change to the embedding that it is given.
        scale = INIT_SCALE * (2 * config.layers) ** -0.5 if shape.tensor == "inputs" else 1
        kernel, scales = rngs.normal((*each, inputs, outputs)) * scale * inputs**-0.5, None
        if config.bits:
            kernel, scales = quantised(kernel, config.bits)
        self.kernel = nnx.Param(kernel)
        self.scales = None if scales is None else nnx.Param(scales)
        self.bias = nnx.Param(jnp.zeros((*each, outputs))) if shape.bias else None
        self.adapter = config.adapter if config.adapter and name in config.adapter.targets else None
        if self.adapter:
            rank, bound = self.adapter.rank, inputs**-0.5
            self.lora_a = nnx.Param(rngs.uniform((inputs, rank), minval=-bound, maxval=bound))
            self.lora_b = nnx.Param(jnp.zeros((rank, outputs)))

    def matrix(self) -> Array:
        if self.scales is None:
            return self.kernel[...]
        return dequantised(self.kernel[...], self.scales[...])

    def __call__(self, x: Array, dtype: str) -> Array:
        if self.adapter:
            a, b = self.lora_a[...], self.lora_b[...] * self.adapter.scale
            y = adapted_matmul(x, self.matrix(), a, b, dtype)
        else:
            y = matmul(x, self.matrix(), dtype, dtype)
        return keep_projected(y if self.bias is None else y + self.bias[...], dtype)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, eps: float, offset: float) -> None:
        self.eps, self.offset = eps, offset
        self.scale = nnx.Param(jnp.ones(width) - offset)

    def __call__(self, x: Array) -> Array:
        return _rms_norm(x, self.scale[...] + self.offset, self.eps)

    def unscaled(self, x: Array) -> Array:
        return _rms_norm(x, jnp.ones(x.shape[-1]), self.eps)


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
