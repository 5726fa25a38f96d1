"""Flax's NNX, on any JAX. Flax 0.12.12 imports a private set of types that JAX 0.12.2 has not."""

import jax
from jax._src import tree_util


class _NodeTypes:
    __contains__ = staticmethod(jax.tree_util.is_tree_node)


vars(tree_util).setdefault("_registry", _NodeTypes())

from flax import nnx  # noqa: E402

__all__ = ["nnx"]
