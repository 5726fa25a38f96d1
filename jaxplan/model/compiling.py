"""How programs are compiled for GPUs, so that no layer's weights are copied out of their stack.

Those copies would take over half of a decoding step. docs/results/speed.md has the figures.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import platform_of

# cuBLAS can read a slice where it lies. XLA's own products, and merged ones, need a copy.
IN_PLACE = {
    "xla_gpu_enable_dynamic_slice_fusion": True,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_dot_merger_threshold_mb": 0,
}
_OLDEST_JAX = (0, 11, 2)  # With those options, the compiler of 0.10.2 crashes.


def reads_in_place(platform: str) -> bool:
    return platform == "gpu" and jax.__version_info__ >= _OLDEST_JAX


def is_dense(config: DecoderConfig) -> bool:
    return not config.experts and not config.is_recurrent


def for_training(spec: ModelSpec, platform: str) -> ModelSpec:
    """Unrolls the layers where that is known to pay. Compile such a spec with `IN_PLACE`.

    In a loop, those options would compute a product twice if the backward pass keeps its result.
    Unrolled, XLA keeps whatever it makes of the weights until the backward pass. So weights must
    need no gathering or dequantising, and those that train need room for a rounded copy.
    """
    config = spec.config
    has_room = bool(config.adapter) or spec.compute.remat == "none"
    pays = reads_in_place(platform) and spec.mesh.size == 1 and is_dense(config) and not config.bits
    compute = dataclasses.replace(spec.compute, unrolled=pays and has_room)
    return dataclasses.replace(spec, compute=compute)


class Program:
    """A jitted function that has no backward pass, and whose first argument is a `ModelSpec`."""

    def __init__(self, function: Callable[..., Any], **arguments: Any) -> None:
        jit = functools.partial(jax.jit, function, **arguments)
        self._plain, self._in_place = jit(), jit(compiler_options=IN_PLACE)

    def on(self, platform: str, spec: ModelSpec) -> jax.stages.Wrapped:
        """Quantised weights are copied anyway, and XLA's own products are then a little faster."""
        return self._in_place if reads_in_place(platform) and not spec.config.bits else self._plain

    def __call__(self, spec: ModelSpec, *others: Any) -> Any:
        return self.on(platform_of(spec.mesh), spec)(spec, *others)
