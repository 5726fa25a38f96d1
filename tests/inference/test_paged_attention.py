import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxplan.inference.attention import paged_attention
from jaxplan.inference.attention.cached import Cached
from tests.kernels import each_of, interpreted, narrow_type

NO_WINDOW, PLACES = 2**30, 6


def problem(starts, tokens, group, head_dim, window, dtype="float32"):
    """Rows whose pages lie anywhere in the second of two layers. No row has the first page."""
    rng, rows = np.random.default_rng(0), len(starts)
    keys, values = rng.normal(size=(2, 2, 1 + rows * PLACES, 2, 128, head_dim)).astype(dtype)
    pages = 1 + rng.permutation(rows * PLACES).reshape(rows, PLACES).astype(np.int32)
    positions = (np.array(starts)[:, None] + np.arange(tokens)).repeat(group, 1).astype(np.int32)
    queries = (rng.normal(size=(2, rows, tokens * group, head_dim)) / head_dim**0.3).astype(dtype)
    return queries, Cached(keys, values, np.int32(1), pages, positions, np.int32(window))


def dense(queries, cached, stride, cap):
    """The result and the log of the softmax's denominator, in NumPy."""
    keys, values = (
        np.moveaxis(part[1, cached.pages], 2, 0).reshape(*queries.shape[:2], 128 * PLACES, -1)
        for part in (np.float64(cached.keys), np.float64(cached.values))
    )
    distance = (
        cached.positions[..., None] - np.add.outer(stride * np.arange(PLACES), range(128)).ravel()
    )
    scores = np.float64(queries) @ keys.swapaxes(2, 3)
    scores = cap * np.tanh(scores / cap) if cap else scores
    weights = np.exp(scores) * ((distance >= 0) & (distance < cached.window))
    with np.errstate(all="ignore"):
        return weights @ values / weights.sum(-1, keepdims=True), np.log(weights.sum(-1))


def run(attention, queries, cached, **options):
    total = jax.jit(functools.partial(attention, **options))(queries, cached)
    return np.asarray(total.result()), np.asarray(total.peak + jnp.log(total.mass))[..., 0]


def assert_matches_dense(attention, queries, cached, stride=128, cap=0.0):
    found, log_mass = run(attention, queries, cached, stride=stride, cap=cap)
    expected, expected_mass = dense(queries, cached, stride, cap)
    sees, tolerance = np.isfinite(expected_mass), 2e-5 if queries.dtype == "float32" else 2e-2
    np.testing.assert_allclose(found[sees], expected[sees], atol=tolerance)
    np.testing.assert_allclose(log_mass[sees], expected_mass[sees], atol=tolerance)
    assert (log_mass[~sees] < -1e20).all()  # So another device's part of the page outweighs it.


@each_of("blockwise", "triton", "tpu")
@pytest.mark.parametrize(
    ("starts", "tokens", "group", "head_dim", "window", "stride", "cap"),
    [
        ((0, 126, 700), 4, 3, 16, NO_WINDOW, 128, 0.0),  # Decoding with drafts.
        ((100, 600), 70, 2, 24, 150, 128, 2.0),  # Chunks of prompts.
        ((-130, 127, 128, 1300), 2, 1, 8, 100, 256, 0.0),  # One device's half of each page.
    ],
)
def test_a_kernel_matches_a_dense_softmax(
    kernel, starts, tokens, group, head_dim, window, stride, cap
):
    attention = interpreted(kernel, "jaxplan.inference.attention")
    assert_matches_dense(attention, *problem(starts, tokens, group, head_dim, window), stride, cap)


@each_of("triton", "tpu")
def test_a_kernel_reads_only_the_pages_that_each_row_sees(kernel):
    queries, cached = problem((3, 400, 700), 1, 4, 32, 100, jnp.dtype(narrow_type(kernel)))
    expected = dense(queries, cached, 128, 0.0)[0]
    seen = cached.pages[[0, 1, 1, 2, 2], [0, 2, 3, 4, 5]]
    for part in cached[:2]:
        part[0] = part[1, np.setdiff1d(np.arange(part.shape[1]), seen)] = np.nan
    attention = interpreted(kernel, "jaxplan.inference.attention")
    np.testing.assert_allclose(run(attention, queries, cached, stride=128)[0], expected, atol=2e-2)


@pytest.mark.parametrize("device", ["TPU v4", "TPU v5 lite", "TPU v6 lite"])
@pytest.mark.parametrize(("tokens", "head_dim"), [(4, 128), (512, 256)])
def test_the_kernel_lowers_for_a_tpu(device, tokens, head_dim):
    given = problem((0, 5), tokens, 4, head_dim, NO_WINDOW, jnp.bfloat16)
    chip = jax.sharding.AbstractDevice(device, 1, "tpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((1,), "x", abstract_device=chip)):
        attention = jax.jit(functools.partial(paged_attention("tpu"), stride=128, cap=50.0))
        assert (
            "tpu_custom_call"
            in attention.trace(*given).lower(lowering_platforms=("tpu",)).as_text()
        )


@pytest.mark.skipif("jax.default_backend() == 'cpu'", reason="needs a GPU or TPU")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("tokens", "head_dim"), [(1, 128), (4, 96), (160, 256)])
def test_the_compiled_kernel_matches_a_dense_softmax(dtype, tokens, head_dim):
    given = problem((0, 126, 600), tokens, 4, head_dim, 300, jnp.dtype(dtype))
    assert_matches_dense(paged_attention(jax.default_backend()), *given, cap=5.0)
