"""What a layer keeps for the backward pass, and what is computed again."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array

_PROJECTED, _ATTENDED = "projected", "attended"
# Norms and activations are always computed again, which is faster than fetching them from memory.
_KEPT = {"none": (_PROJECTED, _ATTENDED), "matmuls": (_PROJECTED,), "full": ()}


def rematerialised(layer: Callable, remat: str, *, apart: bool | tuple[bool, ...]) -> Callable:
    """XLA may not merge the layer's two computations from the arguments that are kept `apart`."""
    policy = jax.checkpoint_policies.save_only_these_names(*_KEPT[remat])
    return jax.checkpoint(layer, policy=policy, prevent_cse=apart)


def as_bits(x: Array) -> Array:
    """Views an array as integers. To update a part of a bfloat16 one, a CPU converts all of it."""
    return jax.lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")


def keep_attended(x: Array) -> Array:
    """Marks attention's result to be kept. Call it in the forward half of a custom rule."""
    return _named(x, _ATTENDED)


def _keep_projected(x: Array, dtype: str) -> Array:
    """Rounds to `dtype`, and passes the gradient straight through."""
    return _named(x.astype(dtype), _PROJECTED).astype(jnp.float32)


keep_projected = jax.custom_vjp(_keep_projected, nondiff_argnums=(1,))
keep_projected.defvjp(lambda x, dtype: (_keep_projected(x, dtype), None), lambda _, __, d: (d,))


def _named(x: Array, name: str) -> Array:
    return jax.lax.bitcast_convert_type(checkpoint_name(as_bits(x), name), x.dtype)
