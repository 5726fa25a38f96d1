"""Attention over forests: blockwise JAX, which is the reference, and a fused kernel by platform.

Each module's `attention(queries, keys, values, mask, *, cap, sinks)` computes the same function.
A head's sink is one more score for each of its queries, whose value is 0.
"""

import importlib.util
from collections.abc import Callable
from typing import Literal

from jaxtyping import Array

# `gpu` is written in Pallas, and `triton` in Triton itself.
Kernel = Literal["blockwise", "gpu", "triton", "tpu"]


def has_pallas_for_gpus() -> bool:
    return bool(importlib.util.find_spec("jax.experimental.pallas.triton"))


def has_triton() -> bool:
    return bool(importlib.util.find_spec("jax_triton"))


def forest_attention(kernel: Kernel) -> Callable[..., Array]:
    """The attention function of a kernel. Pallas is slow to import, so no other is loaded."""
    module = "triton" if kernel == "gpu" and not has_pallas_for_gpus() else kernel
    return importlib.import_module(f"{__name__}.{module}").attention
