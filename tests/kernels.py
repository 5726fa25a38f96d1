"""The attention kernels with no accelerator: Pallas and Triton both have an interpreter."""

import ctypes
import functools
import importlib
import os
from unittest import mock

import jax
import numpy as np
import pytest

from jaxplan.model.attention import has_pallas_for_gpus, has_triton

if jax.default_backend() == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported.

NEEDS = {
    "gpu": pytest.mark.skipif(not has_pallas_for_gpus(), reason="this JAX has no Pallas for GPUs"),
    "triton": pytest.mark.skipif(not has_triton(), reason="`make test-newest` has jax-triton"),
    "tpu": (),
    "blockwise": (),
}


def each_of(*names):
    return pytest.mark.parametrize("kernel", [pytest.param(n, marks=NEEDS[n]) for n in names])


def narrow_type(kernel):
    """Triton's interpreter has no bfloat16."""
    return "float16" if kernel == "triton" else "bfloat16"


def interpreted(kernel, package="jaxplan.model.attention"):
    """The `attention` of that kernel."""
    attention = importlib.import_module(f"{package}.{kernel}").attention
    if kernel == "triton":
        interpret_triton_on_a_cpu()
        return attention
    return attention if kernel == "blockwise" else functools.partial(attention, interpret=True)


def interpret_triton_on_a_cpu():
    if os.environ.get("TRITON_INTERPRET"):
        importlib.import_module("jax_triton").triton_call = _interpreted_call


class _Pointer:
    """What Triton needs of a tensor."""

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype.name

    def data_ptr(self):
        return self.array.ctypes.data_as(ctypes.c_void_p).value


def _interpreted_call(*arrays, kernel, out_shape, grid, num_warps, num_stages, name, **constants):
    """Stands in for `jax_triton.triton_call`. A result that the kernel doesn't write is NaN."""
    from triton.runtime.interpreter import GridExecutor

    def run(*arrays):
        results = [np.full(shape.shape, np.nan, shape.dtype) for shape in out_shape]
        pointers = [_Pointer(np.ascontiguousarray(x)) for x in (*arrays, *results)]
        with mock.patch.multiple(  # These copy PyTorch's tensors from a GPU and back.
            GridExecutor, _init_args_hst=lambda _, *given: given, _restore_args_dev=mock.DEFAULT
        ):
            kernel[grid](*pointers, **constants)
        return results

    return jax.pure_callback(run, out_shape, *arrays)
