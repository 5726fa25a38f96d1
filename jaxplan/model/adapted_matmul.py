"""A frozen matrix's product and its adapter's, with few passes over the results."""

import functools

import jax
from jaxtyping import Array, Float

from jaxplan.model.matmul import einsum, matmul, summed_over_tokens
from jaxplan.model.remat import keep_projected


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def adapted_matmul(
    x: Float[Array, "*tokens m"], matrix: Array, a: Array, b: Array, dtype: str
) -> Float[Array, "*tokens n"]:
    """`x @ matrix + x @ a @ b`, multiplied in `dtype` and added in float32."""
    return _forward(x, matrix, a, b, dtype)[0]


def _forward(x: Array, matrix: Array, a: Array, b: Array, dtype: str) -> tuple[Array, tuple]:
    # Remat would not see the mark inside a second custom rule.
    low_rank = keep_projected.fun(matmul(x, a, dtype, dtype), dtype)
    # Added to a rounded product, a small change would be rounded away. cuBLAS rounds first too.
    y = _apart_on_a_gpu(matmul(x, matrix, dtype, "float32")) + matmul(low_rank, b, dtype, dtype)
    return y, (x, matrix, a, b, low_rank)


def _backward(dtype: str, saved: tuple[Array, ...], d_y: Array) -> tuple[Array, ...]:
    x, matrix, a, b, low_rank = (each.astype(dtype) for each in saved)
    d_y = d_y.reshape(-1, d_y.shape[-1]).astype(dtype)
    back = functools.partial(einsum, "tn,mn->tm", dtype=dtype)
    d_low_rank = back(d_y, b)
    d_x = back(d_y, matrix) + _apart_on_a_gpu(back(d_low_rank, a))
    pairs = ((x, d_y), (x, d_low_rank), (low_rank, d_y))
    gradients = (d_x.reshape(x.shape), *(summed_over_tokens(*pair) for pair in pairs))
    return tuple(d.astype(given.dtype) for d, given in zip(gradients, saved, strict=False))


adapted_matmul.defvjp(_forward, _backward)


def _apart_on_a_gpu(product: Array) -> Array:
    """XLA would have cuBLAS add the other term of a sum to this product, which is the slow way."""
    return jax.lax.platform_dependent(
        product, cuda=jax.lax.optimization_barrier, default=lambda x: x
    )
