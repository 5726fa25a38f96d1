import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxplan.model.attention import blockwise, forest_attention, fused
from jaxplan.model.attention.mask import ForestMask
from tests.kernels import NEEDS, each_of, interpreted, narrow_type

NO_WINDOW = 2**20
TOLERANCE = {"float32": 2e-5, "bfloat16": 2e-2, "float16": 2e-2}

kernels = each_of("gpu", "triton", "tpu")
needs_accelerator = pytest.mark.skipif(
    "jax.default_backend() == 'cpu'", reason="needs a GPU or TPU"
)


def random_parents(tokens, trunk, seed):
    """Each token's parent, or -1, depth first: a trunk with branches, a second tree and padding."""
    rng = np.random.default_rng(seed)
    parents, path = [], []
    for token in range(tokens):
        if token == tokens - 50 or token >= tokens - 5:
            path = []
        elif len(path) > trunk and rng.random() < 0.03:
            path = path[: rng.integers(max(trunk, len(path) - 60), len(path))]
        parents.append(path[-1] if path else -1)
        path.append(token)
    return parents


def ancestry(parents):
    """Whether token j is token i or an ancestor of it."""
    descends = np.eye(len(parents), dtype=bool)
    for token, parent in enumerate(parents):
        if parent >= 0:
            descends[token] |= descends[parent]
    return descends


def masks(forests, window=NO_WINDOW):
    """The mask in its compact form, and at full size."""
    descends = np.stack([ancestry(parents) for parents in forests])
    depths = descends.sum(2, dtype=np.int32) - 1
    ends = np.arange(descends.shape[1], dtype=np.int32) + descends.sum(1, dtype=np.int32)
    dense = descends & (depths[:, :, None] - depths[:, None, :] < window)
    return ForestMask(ends, depths, depths + window), dense


def problem(rows, tokens, heads, kv_heads, head_dim, dtype="float32", window=NO_WINDOW, cap=0.0):
    """Queries, keys, values and a cotangent, then both masks. Scores are large enough to cap."""
    rng = np.random.default_rng(0)
    q, k, v, d = (
        rng.normal(size=(rows, tokens, n, head_dim)) for n in (heads, kv_heads, kv_heads, heads)
    )
    arrays = [x.astype(jnp.dtype(dtype)) for x in (q * max(cap, 1) / head_dim**0.5, k, v, d)]
    forests = [random_parents(tokens, tokens * 3 // (4 + 8 * row), row) for row in range(rows)]
    return arrays, *masks(forests, window)


def dense_attention(queries, keys, values, visible, *, cap):
    keys, values = (jnp.repeat(x, queries.shape[2] // x.shape[2], 2) for x in (keys, values))
    scores = jnp.einsum("rqhd,rkhd->rhqk", queries, keys, precision="highest")
    scores = cap * jnp.tanh(scores / cap) if cap else scores
    weights = jax.nn.softmax(jnp.where(visible[:, None], scores, -jnp.inf))
    return jnp.einsum("rhqk,rkhd->rqhd", weights, values, precision="highest")


def with_gradients(attention, **options):
    def run(arrays, mask):
        attended, pull_back = jax.vjp(lambda *qkv: attention(*qkv, mask, **options), *arrays[:3])
        return attended, *pull_back(arrays[3].astype(attended.dtype))

    return jax.jit(run)


def assert_close(actual, expected, dtype="float32"):
    for name, a, b in zip(["attended", "dq", "dk", "dv"], actual, expected, strict=True):
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        assert np.abs(a - b).max() < TOLERANCE[dtype] * np.abs(b).max(), name


@functools.cache
def solved_in_float32(shape, dtype, window, cap):
    arrays, mask, _ = problem(*shape, dtype, window, cap)
    exact = [x.astype(np.float32) for x in arrays]
    return arrays, mask, with_gradients(blockwise.attention, cap=cap)(exact, mask)


def assert_matches_blockwise(attention, shape, dtype, window, cap):
    arrays, mask, expected = solved_in_float32(shape, dtype, window, cap)
    assert_close(with_gradients(attention, cap=cap)(arrays, mask), expected, dtype)


@pytest.mark.parametrize(("window", "cap"), [(NO_WINDOW, 0.0), (70, 20.0)])
def test_blockwise_matches_a_dense_softmax(window, cap):
    arrays, mask, dense = problem(2, 384, 4, 2, 8, window=window, cap=cap)
    actual = with_gradients(blockwise.attention, cap=cap)(arrays, mask)
    assert_close(actual, with_gradients(dense_attention, cap=cap)(arrays, dense))


@pytest.mark.parametrize("window", [NO_WINDOW, 1, 63, 64, 65])
def test_skipped_tiles_are_empty_and_unmasked_tiles_are_full(window):
    _, mask, dense = problem(2, 384, 1, 1, 1, window=window)
    queries, keys = fused.Queries((), mask.positions), fused.Keys((), (), mask.ends, mask.expiry)
    tile_masks = jax.jit(fused.tile_masks, static_argnums=(0, 3, 4))
    needed, clear = tile_masks(fused.Attended, queries, keys, 32, 16)
    tiles = dense.reshape(2, -1, 32, 384 // 16, 16)
    assert not (tiles.any((2, 4)) & ~np.asarray(needed)).any()
    np.testing.assert_array_equal(clear, tiles.all((2, 4)))


@kernels
@pytest.mark.parametrize(
    ("shape", "dtype", "window", "cap"),
    [((2, 1152, 2, 1, 8), "float32", NO_WINDOW, 0.0), ((1, 640, 6, 2, 96), "bfloat16", 200, 5.0)],
)
def test_interpreted_kernel_matches_blockwise(kernel, shape, dtype, window, cap):
    if kernel == "triton":  # Its tiles are smaller, and its interpreter is slow.
        shape = (shape[0], shape[1] // 384 * 128 + 128, *shape[2:])
    dtype = dtype if dtype == "float32" else narrow_type(kernel)
    assert_matches_blockwise(interpreted(kernel), shape, dtype, window, cap)


@kernels
def test_kernel_never_reads_tiles_that_the_mask_empties(kernel):
    size = 512 if kernel == "tpu" else 128
    arrays, *_ = problem(1, 3 * size, 1, 1, 32)
    mask, _ = masks([[token - 1 if token % size else -1 for token in range(3 * size)]])
    for x in arrays:
        # Masking alone would spread these, since 0 * nan is nan.
        x[:, :size] = x[:, 2 * size :] = np.nan
    for result in with_gradients(interpreted(kernel))(arrays, mask):
        assert np.isfinite(np.asarray(result)[:, size : 2 * size]).all()


@pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated")
@kernels
def test_a_kernel_with_sinks_matches_blockwise(kernel):
    (*arrays, d), mask, _ = problem(1, 128, 2, 1, 8)
    mask = jax.tree.map(jnp.asarray, mask)

    def results(attention):
        def with_sinks(q, k, v, sinks):
            return attention(q, k, v, mask, sinks=sinks)

        attended, pull_back = jax.vjp(with_sinks, *arrays, jnp.array([2.0, -1.0]))
        return attended, *pull_back(d)

    fused = jax.jit(lambda: results(interpreted(kernel)))()
    for found, expected in zip(fused, jax.jit(lambda: results(blockwise.attention))(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated")
@pytest.mark.parametrize(
    ("kernel", "platform", "device"),
    [pytest.param("gpu", "cuda", "NVIDIA A100", marks=NEEDS["gpu"]), ("tpu", "tpu", "TPU v5 lite")],
)
@pytest.mark.parametrize(("dtype", "head_dim", "cap"), [("bfloat16", 256, 50), ("float32", 96, 0)])
def test_kernel_lowers_in_a_sharded_stack_of_layers(kernel, platform, device, dtype, head_dim, cap):
    mesh = jax.sharding.AbstractMesh(
        (2,), ("rows",), abstract_device=jax.sharding.AbstractDevice(device, 1, platform)
    )
    attention = functools.partial(forest_attention(kernel), cap=cap)
    sharded = jax.shard_map(
        attention, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"), check_vma=False
    )

    def layers(q, k, v, mask):
        layer = jax.checkpoint(lambda q, _: (sharded(q, k, v, mask), None))
        return jax.lax.scan(layer, q, length=2)[0]

    def rows_of(*shape, dtype):
        sharding = jax.NamedSharding(mesh, jax.P("rows"))
        return jax.ShapeDtypeStruct((4, 3072, *shape), dtype, sharding=sharding)

    arrays = [rows_of(heads, head_dim, dtype=dtype) for heads in (14, 2, 2, 14)]
    mask = ForestMask(*[rows_of(dtype="int32")] * 3)
    with jax.sharding.use_abstract_mesh(mesh):
        lowered = with_gradients(layers).trace(arrays, mask).lower(lowering_platforms=(platform,))
    text = lowered.as_text()
    assert all(f"forest_{name}" in text for name in ("Attended", "QueryGradients", "KeyGradients"))
    assert "3072x3072" not in text


@needs_accelerator
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("shape", "window", "cap"),
    [
        ((2, 128, 2, 2, 8), NO_WINDOW, 0.0),
        ((3, 384, 14, 2, 64), NO_WINDOW, 0.0),
        ((2, 640, 6, 2, 96), 70, 5.0),
        ((2, 3072, 8, 2, 128), NO_WINDOW, 0.0),
        ((2, 1152, 4, 2, 256), 500, 5.0),
    ],
)
@kernels
def test_compiled_kernel_matches_blockwise(kernel, shape, dtype, window, cap):
    if (kernel == "tpu") != (jax.default_backend() == "tpu"):
        pytest.skip("is for another platform")
    assert_matches_blockwise(forest_attention(kernel), shape, dtype, window, cap)


@needs_accelerator
def test_compiled_kernel_is_deterministic():
    arrays, mask, _ = problem(2, 3072, 8, 2, 128, "bfloat16")
    run = with_gradients(forest_attention(jax.default_backend()))
    for first, second in zip(run(arrays, mask), run(arrays, mask), strict=True):
        np.testing.assert_array_equal(first, second)
