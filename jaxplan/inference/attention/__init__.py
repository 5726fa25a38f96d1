"""Attention to a paged cache: blockwise JAX, which is the reference, and a kernel by platform.

Each module's `attention(queries, cached, *, stride, cap)` computes the same running softmax, from
queries of [kv_heads rows queries head_dim]. JAX's own paged kernels can't take the cache of all
layers at once, a window that varies by layer, or one device's part of a page.
"""

import importlib
from collections.abc import Callable

from jaxplan.model.attention import Kernel, has_triton
from jaxplan.model.attention.blockwise import RunningSoftmax


def paged_kernel(kernel: Kernel) -> Kernel:
    """The kernel for a model whose forests use `kernel`. Pallas has none for GPUs."""
    if kernel != "gpu":
        return kernel
    return "triton" if has_triton() else "blockwise"


def paged_attention(kernel: Kernel) -> Callable[..., RunningSoftmax]:
    return importlib.import_module(f"{__name__}.{paged_kernel(kernel)}").attention
