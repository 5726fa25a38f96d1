"""Matrix products in the compute type, forward and backward, in the form each platform is fast at.

XLA's CPU library takes a product only if it sums into float32 and its left operand lies row by row.
Any other runs at a third of the speed, so on a CPU the layouts are pinned.
"""

import functools

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float


def einsum(pattern: str, left: Array, right: Array, dtype: str = "float32") -> Array:
    """An einsum that sums in float32. On a CPU, `left`'s last axis should be the summed one."""
    # Accelerators would otherwise round float32 operands.
    precision = "highest" if left.dtype == jnp.float32 else None
    product = functools.partial(jnp.einsum, pattern, precision=precision)

    def on_cpu(left: Array, right: Array) -> Array:
        wide = product(row_major(left), row_major(right), preferred_element_type=jnp.float32)
        return row_major(wide).astype(dtype)

    elsewhere = functools.partial(product, preferred_element_type=dtype)
    return jax.lax.platform_dependent(left, right, cpu=on_cpu, default=elsewhere)


def row_major(x: Array) -> Array:
    mesh = jax.typeof(x).sharding.mesh
    if any(mesh.shape[axis] > 1 for axis in mesh.auto_axes):
        return x  # XLA can't split this constraint, and would gather `x` on every device.
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def row_sums(x: Float[Array, "*rows n"]) -> Float[Array, " *rows"]:
    """Sums each row. A CPU would fuse a plain sum with what leads to it, ten times as slowly."""

    def as_product(x: Array) -> Array:
        return jnp.dot(x, jnp.ones(x.shape[-1]))

    return jax.lax.platform_dependent(x, cpu=as_product, default=lambda x: x.sum(-1))


def summed_over_tokens(a: Float[Array, "*tokens m"], b: Float[Array, "*tokens n"]) -> Array:
    """A weight's gradient, `a.T @ b`, by whichever way transposes fewer numbers."""
    a, b = (x.reshape(-1, x.shape[-1]) for x in (a, b))
    if a.size > b.size + a.shape[1] * b.shape[1]:
        return summed_over_tokens(b, a).T
    return einsum("mt,tn->mn", finished(a).T, b, a.dtype.name)


def finished(x: Array) -> Array:
    """Has a CPU compute `x` in its own order. Fused with a transpose, it isn't vectorised."""
    return jax.lax.platform_dependent(x, cpu=row_major, default=lambda x: x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def matmul(
    x: Float[Array, "*tokens m"], matrix: Float[Array, "m n"], dtype: str, result: str
) -> Array:
    """Multiplies in `dtype`, forward and backward, and gives float32 rounded to `result`."""
    flat = x.reshape(-1, x.shape[-1]).astype(dtype)
    product = einsum("tm,mn->tn", flat, matrix.astype(dtype), result)
    return product.astype(jnp.float32).reshape(*x.shape[:-1], -1)


def _backward(
    dtype: str, _: str, saved: tuple[Array, Array], d_product: Array
) -> tuple[Array, Array]:
    x, matrix = saved
    d_product = d_product.reshape(-1, d_product.shape[-1]).astype(dtype)
    d_x = einsum("tn,mn->tm", d_product, matrix.astype(dtype), dtype)
    d_matrix = summed_over_tokens(x.astype(dtype), d_product)
    return d_x.astype(x.dtype).reshape(x.shape), d_matrix.astype(matrix.dtype)


matmul.defvjp(lambda x, matrix, *types: (matmul.fun(x, matrix, *types), (x, matrix)), _backward)
