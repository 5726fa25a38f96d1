"""Frozen matrices in 8 or 4 bits. Each block of a column has its own scale.

With 8 bits the levels are evenly spaced. With 4 they are QLoRA's NormalFloat (Dettmers et al. 2023,
arXiv 2305.14314): quantiles of a normal distribution, with one at exactly 0.
"""

import functools
import math
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_BLOCK = 64


def _normal_floats() -> np.ndarray:
    outermost, quantile = 1 - (1 / 32 + 1 / 30) / 2, statistics.NormalDist().inv_cdf
    shares = [*np.linspace(1 - outermost, 0.5, 8), *np.linspace(0.5, outermost, 9)[1:]]
    return np.array([quantile(share) / quantile(outermost) for share in shares], np.float32)


NORMAL_FLOATS = _normal_floats()


@functools.partial(jax.jit, static_argnums=1)
def quantised(matrix: Float[Array, "*each inputs outputs"], bits: int) -> tuple[Array, Array]:
    """The codes and the scales. Codes of 4 bits are unsigned, and two rows share a byte."""
    *each, inputs, outputs = matrix.shape
    blocks = matrix.astype(jnp.float32).reshape(*each, -1, math.gcd(inputs, _BLOCK), outputs)
    scales = jnp.abs(blocks).max(-2)
    levels = (blocks / jnp.where(scales > 0, scales, 1)[..., None, :]).reshape(matrix.shape)
    if bits == 8:
        return jnp.round(127 * levels).astype(jnp.int8), scales / 127
    borders = (NORMAL_FLOATS[1:] + NORMAL_FLOATS[:-1]) / 2
    codes = jnp.asarray(sum((levels > border).astype(jnp.uint8) for border in borders))
    return codes[..., ::2, :] | (codes[..., 1::2, :] << 4), scales


def dequantised(codes: Array, scales: Array) -> Float[Array, "*each inputs outputs"]:
    levels = codes.astype(jnp.float32)
    if codes.dtype == jnp.uint8:
        levels = jnp.asarray(NORMAL_FLOATS)[jnp.stack([codes & 15, codes >> 4], axis=-2)]
    *each, blocks, outputs = scales.shape
    matrix = levels.reshape(*each, blocks, -1, outputs) * scales[..., None, :]
    return matrix.reshape(*each, -1, outputs)
