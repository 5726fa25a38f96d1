"""A frozen matrix's product and its adapter's, summed before they are rounded.

Added to a rounded product, an adapter's small change would be rounded away.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplan.model.matmul import einsum, matmul, summed_over_tokens
from jaxplan.model.remat import keep_projected


def in_float32(
    dtype: str, scale: float, x: Float[Array, "*tokens m"], frozen: Array, a: Array, b: Array
) -> Float[Array, "*tokens n"]:
    """`x @ frozen + scale * x @ a @ b`."""
    low_rank = keep_projected(matmul(x, a, dtype, dtype), dtype)
    return matmul(x, frozen, dtype, "float32") + matmul(low_rank, b, dtype, dtype) * scale


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def within_product(
    dtype: str, scale: float, x: Float[Array, "*tokens m"], frozen: Array, a: Array, b: Array
) -> Float[Array, "*tokens n"]:
    """The same with half the traffic. It rounds only once with `compiling.IN_PLACE`, on a GPU."""
    return _forward(dtype, scale, x, frozen, a, b)[0]


def _forward(
    dtype: str, scale: float, x: Array, frozen: Array, a: Array, b: Array
) -> tuple[Array, tuple[Array, ...]]:
    flat = x.reshape(-1, x.shape[-1]).astype(dtype)
    # Remat would not see the mark inside a second custom rule.
    low_rank = keep_projected.fun(matmul(flat, a, dtype, dtype), dtype).astype(dtype)
    b = (b * scale).astype(dtype)
    y = _two_products(flat, frozen.astype(dtype), low_rank, b)
    return y.astype(jnp.float32).reshape(*x.shape[:-1], -1), (x, frozen, a, b, low_rank)


def _backward(
    dtype: str, scale: float, saved: tuple[Array, ...], d_y: Array
) -> tuple[Array, None, Array, Array]:
    x, frozen, a, b, low_rank = (each.astype(dtype) for each in saved)
    d_y = d_y.reshape(-1, d_y.shape[-1]).astype(dtype)
    d_low_rank = einsum("tn,rn->tr", d_y, b, dtype)
    d_x = _two_products(d_y, frozen.T, d_low_rank, a.T).reshape(x.shape).astype(saved[0].dtype)
    d_a, d_b = summed_over_tokens(x, d_low_rank), summed_over_tokens(low_rank, d_y)
    return d_x, None, d_a.astype(jnp.float32), d_b.astype(jnp.float32) * scale


within_product.defvjp(_forward, _backward)


def _two_products(x: Array, frozen: Array, low_rank: Array, factor: Array) -> Array:
    """cuBLAS adds an array to a product before it rounds. The barrier makes the small one that."""
    product = functools.partial(einsum, "tm,mn->tn", dtype=x.dtype.name)
    return product(x, frozen) + jax.lax.optimization_barrier(product(low_rank, factor))
