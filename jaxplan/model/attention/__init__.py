"""Attention over forests: blockwise JAX, which is the reference, and a fused kernel by platform.

Each module's `attention(queries, keys, values, mask, *, cap, sinks)` computes the same function.
A head's sink is one more score for each of its queries, whose value is 0.
"""

import importlib
from collections.abc import Callable
from typing import Literal

from jaxtyping import Array

Kernel = Literal["blockwise", "gpu", "tpu"]


def forest_attention(kernel: Kernel) -> Callable[..., Array]:
    """The attention function of a kernel. Pallas is slow to import, so no other is loaded."""
    return importlib.import_module(f"{__name__}.{kernel}").attention
