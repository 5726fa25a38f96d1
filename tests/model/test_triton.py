"""Triton's own compiler takes each kernel to a GPU's machine code, with no GPU."""

import functools
import os
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from jaxplan.inference.attention import paged_attention
from jaxplan.inference.attention.cached import Cached
from jaxplan.model import devices, ragged
from jaxplan.model.attention import forest_attention
from jaxplan.model.attention.mask import ForestMask
from jaxplan.model.remat import rematerialised
from tests.kernels import NEEDS

# The most that a program may have, by compute capability: an A100, an H100 and a B200.
SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024, 100: 227 * 1024}
TYPES = {"bfloat16": "*bf16", "float32": "*fp32", "int32": "*i32"}


def compile_kernel(
    chip, *arrays, kernel, out_shape, grid, num_warps, num_stages, name, **constants
):
    import triton
    from triton.backends.compiler import GPUTarget

    options = {"num_warps": num_warps, "num_stages": num_stages}
    types = [TYPES[x.dtype.name] for x in (*arrays, *out_shape)]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(len(types))}
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, aligned),
        GPUTarget("cuda", chip, 32),
        options,
    )
    assert compiled.asm["cubin"]
    assert ".version 8." in compiled.asm["ptx"]  # CUDA 12 assembles no later one.
    assert compiled.metadata.shared <= SHARED_MEMORY[chip]
    print(name)
    return [jnp.zeros(x.shape, x.dtype) for x in out_shape]


def trace_kernels(dtype, head_dim, cap):
    q, k = (jnp.zeros((2, 2048, heads, head_dim), dtype) for heads in (8, 2))
    mask = ForestMask(*jnp.zeros((3, 2, 2048), int))
    attention = functools.partial(forest_attention("triton"), mask=mask, cap=cap)
    layer = rematerialised(lambda q, kv: (attention(q, *kv), None), "none", apart=False)
    jax.grad(lambda *qkv: jax.lax.scan(layer, qkv[0], qkv[1:])[0].sum(), (0, 1, 2))(
        q, k[None], k[None]
    )
    pages, zero = jnp.zeros((2, 9, 2, 128, head_dim), dtype), jnp.int32(0)
    for queries in (4, 2048):
        cached = Cached(pages, pages, zero, mask.ends[:, :8], mask.ends[:, :queries], zero)
        tall = jnp.zeros((2, 2, queries, head_dim), dtype)
        paged_attention("triton")(tall, cached, stride=128, cap=cap)
    rows, sizes = jnp.zeros((2048, 512), dtype), jnp.zeros(4, int)
    for transposed in (False, True):
        ragged.triton_product(rows, jnp.zeros((4, 512, 512), dtype), sizes, transposed=transposed)
    ragged.triton_sums(rows, rows, sizes)


@NEEDS["triton"]
@pytest.mark.parametrize(
    "case",
    [
        "80 bfloat16 256 50",
        "80 float32 96 0",
        "90 bfloat16 128 0",
        "100 bfloat16 128 0",
        "100 bfloat16 256 50",
    ],
)
def test_the_kernels_compile_and_fit_in_shared_memory(case, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "tests.model.test_triton", *case.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    forests = [f"forest_{name}" for name in ("Attended", "QueryGradients", "KeyGradients")]
    others = ("paged_attention", "ragged_product", "ragged_sums")
    assert (done.returncode, set(done.stdout.split())) == (0, {*forests, *others}), done.stderr


if __name__ == "__main__":
    chip, dtype, head_dim, cap = sys.argv[1:]
    devices.cuda_version = lambda: int(chip) / 10
    jax.eval_shape(lambda: trace_kernels(dtype, int(head_dim), float(cap)))  # By jax-triton itself.
    jax.clear_caches()
    with mock.patch("jax_triton.triton_call", functools.partial(compile_kernel, int(chip))):
        jax.eval_shape(lambda: trace_kernels(dtype, int(head_dim), float(cap)))
