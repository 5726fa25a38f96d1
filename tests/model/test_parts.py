"""The delta rule, ragged products, dispatch and quantising, each against its definition."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.data.forest import forest_size, grow
from jaxplan.model import delta_rule, ragged
from jaxplan.model.architecture import Compute, DecoderConfig
from jaxplan.model.dispatch import ExpertWeights, through_experts
from jaxplan.model.forests import Forests
from jaxplan.model.layer import LayerConfig
from jaxplan.model.model import ModelSpec
from jaxplan.model.parts.attention import Attention
from jaxplan.model.parts.experts import Experts
from jaxplan.model.parts.mlp import Mlp
from jaxplan.model.quantising import NORMAL_FLOATS, dequantised, quantised
from jaxplan.model.sharding import make_mesh
from jaxplan.model.stacks import scans
from tests.kernels import NEEDS, interpret_triton_on_a_cpu, narrow_type


def token_by_token(tokens, parents):
    def step(memories, token):
        n, parent, (q, k, v, log_decay, strength) = token
        memory = jnp.where(parent < 0, 0, memories[parent]) * jnp.exp(log_decay)[:, None, None]
        update = strength[:, None] * (v - jnp.einsum("hk,hkv->hv", k, memory))
        memory += k[..., None] * update[:, None]
        return memories.at[n].set(memory), jnp.einsum("hk,hkv->hv", q, memory)

    empty = jnp.zeros((*tokens.keys.shape, tokens.values.shape[-1]))
    return jax.lax.scan(step, empty, (jnp.arange(len(parents)), parents, tokens))[1]


@jax.jit
def both_ways(tokens, parents, ends, weights):
    def results(rule):
        value, pull_back = jax.vjp(rule, tokens)
        return value, pull_back(weights)

    return (
        results(lambda own: delta_rule.on_forests(own, parents, ends)),
        results(lambda own: jax.vmap(token_by_token)(own, parents)),
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_delta_rule_forks_its_memory_at_every_branch(seed):
    rng, parents, ends = np.random.default_rng(seed), np.full((2, 384), -1), []
    for row in parents:
        pool, longest = [np.zeros(0, np.int32)], rng.choice([2, 20, 150])
        while sum(map(len, pool)) < 5000:
            trunk = pool[rng.integers(len(pool))]
            fresh = rng.integers(0, 9, rng.integers(1, longest + 1), np.int32)
            longer = np.concatenate([trunk[: rng.integers(len(trunk) + 1)], fresh])
            if forest_size([*pool, longer]) > len(row):
                break
            pool.append(longer)
        forest = grow(pool, len(row))
        for path in forest.paths:
            row[path[1:]] = path[:-1]
        ends.append(forest.ends)
    q, k, v, weights = rng.normal(size=(4, 2, 384, 2, 4)).astype("f")
    log_decay, strength = rng.random((2, 2, 384, 2), "f")
    tokens = delta_rule.Tokens(
        q, k / np.linalg.norm(k, axis=-1)[..., None], v, -0.02 * log_decay, strength / 9
    )
    ours, plain = both_ways(tokens, parents, np.array(ends), weights)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5 * abs(b).max()), ours, plain
    )


@pytest.mark.parametrize("way", ["looped", "batched", "native"])
def test_a_ragged_product_gives_each_group_its_own_matrix(way):
    product, sums = (jax.jit(getattr(ragged, f"{way}_{part}")) for part in ("product", "sums"))
    rng = np.random.default_rng(0)
    x, d_y, matrices = (rng.normal(size=s).astype("f") for s in ((90, 3), (90, 5), (4, 3, 5)))
    for sizes in np.array(
        [[0, 0, 0, 0], [90, 0, 0, 0], [0, 0, 0, 90], [9, 0, 17, 1], [23, 22, 24, 21]]
    ):
        own = np.eye(5)[np.repeat(range(5), [*sizes, 90 - sizes.sum()])][:, :4]
        expected = np.einsum("rg,rm,gmn->rn", own, x, matrices)
        np.testing.assert_allclose(product(x, matrices, sizes), expected, atol=1e-5)
        expected = np.einsum("rg,rm,rn->gmn", own, x, d_y)
        np.testing.assert_allclose(sums(x, d_y, sizes), expected, atol=1e-4)


@NEEDS["triton"]
@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize(("m", "n"), [(3, 5), (144, 160)])
def test_tritons_ragged_product_and_its_gradients(is_narrow, m, n):
    interpret_triton_on_a_cpu()
    narrow = narrow_type("triton") if jax.default_backend() == "cpu" else "bfloat16"
    rng, dtype = np.random.default_rng(0), narrow if is_narrow else "float32"
    # Small whole numbers have the same products and sums in every type.
    x, d_y, matrices = (rng.integers(-1, 2, s) for s in ((300, m), (300, n), (4, m, n)))

    @jax.jit
    def ours(sizes):
        given = (jnp.asarray(each, dtype) for each in (x, matrices))
        y, pull_back = jax.vjp(lambda *both: ragged.ragged_matmul("triton", *both, sizes), *given)
        return y, *pull_back(jnp.asarray(d_y, "float32"))

    for sizes in np.array([[0, 0, 0, 0], [0, 0, 0, 300], [9, 0, 170, 1], [75, 65, 64, 96]], "i"):
        own = np.eye(5)[np.repeat(range(5), [*sizes, 300 - sizes.sum()])][:, :4]
        expected = (
            np.einsum("rg,rm,gmn->rn", own, x, matrices),
            np.einsum("rg,rn,gmn->rm", own, d_y, matrices),
            np.einsum("rg,rm,rn->gmn", own, x, d_y),
        )
        for actual, exact in zip(ours(sizes), expected, strict=True):
            np.testing.assert_array_equal(actual.astype("float32"), exact)


@pytest.mark.parametrize("kernel", ["blockwise", "triton"])
def test_experts_use_triton_only_if_the_model_is_told_to(monkeypatch, kernel):
    product = mock.Mock(wraps=ragged.looped_product)
    monkeypatch.setattr(ragged, "triton_product", product)
    monkeypatch.setattr(Forests, "attend", lambda self, visit, heads: heads.queries)
    mixer, experts = Attention(heads=1, kv_heads=1, head_dim=2), Experts(count=2, active=1, width=4)
    layers = [LayerConfig(mixer=mixer, feed_forward=experts)]
    config = DecoderConfig.of(layers, vocab_size=8, width=4, context=128)
    spec = ModelSpec(config, Compute(attention=kernel), make_mesh(data=1))
    rows = jax.ShapeDtypeStruct((1, 128), "int32")
    jax.eval_shape(lambda *given: spec.forward(*given).hidden, spec.shapes(), rows, rows, rows)
    assert product.called == (kernel == "triton")


def test_no_token_is_dropped_when_one_device_has_all_the_chosen_experts():
    rng, mesh = np.random.default_rng(0), make_mesh(data=1, expert=8)
    gate, up, down = rng.normal(size=(3, 16, 4, 4)).astype("f")
    x, shares = rng.normal(size=(3, 7, 4)).astype("f"), rng.random((3, 7, 2), "f")
    chosen = np.broadcast_to([11, 10], shares.shape)

    def ours(x, shares, *matrices):
        return through_experts(
            mesh, "blockwise", jnp.multiply, ExpertWeights(*matrices, None), x, chosen, shares
        )

    def plain(x, shares, gate, up, down):
        each = [(x @ gate[n] * (x @ up[n])) @ down[n] for n in (11, 10)]
        return (jnp.stack(each, axis=-1) * shares[..., None, :]).sum(-1)

    def results(function):
        value, pull_back = jax.vjp(function, x, shares, gate, up, down)
        return value, pull_back(x)

    found, expected = jax.jit(lambda: results(ours))(), results(plain)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), found, expected)


def test_the_levels_of_four_bits_are_those_of_the_qlora_paper():
    expected = [-1.0, -0.6962, -0.0911, 0.0, 0.0796, 0.7230, 1.0]
    np.testing.assert_allclose(NORMAL_FLOATS[[0, 1, 6, 7, 8, 14, 15]], expected, atol=1e-4)


@pytest.mark.parametrize(("bits", "levels"), [(8, np.arange(-127, 128) / 127), (4, NORMAL_FLOATS)])
def test_a_weight_becomes_the_nearest_level_of_its_block(bits, levels):
    matrix = np.random.default_rng(0).normal(size=(2, 2, 64, 3)).astype("f")
    matrix[0, 0, :, 0] = 0
    options = np.abs(matrix).max(2, keepdims=True)[..., None] * levels
    nearest = np.abs(options - matrix[..., None]).min(-1)
    found = dequantised(*quantised(matrix.reshape(2, 128, 3), bits)).reshape(matrix.shape)
    np.testing.assert_allclose(abs(found - matrix), nearest, atol=1e-6)


def layers_of(widths):
    mixer = Attention(heads=1, kv_heads=1, head_dim=2)
    return [LayerConfig(mixer=mixer, feed_forward=Mlp(width=width)) for width in widths]


@given(st.lists(st.integers(1, 2), min_size=1, max_size=12))
def test_the_scans_run_every_layer_once_and_in_order(widths):
    ran = [
        (stack.layers[n], stack.kind.feed_forward.width)
        for scan in scans(layers_of(widths))
        for n in range(len(scan[0].layers))
        for stack in scan
    ]
    assert ran == list(enumerate(widths))


def test_stored_stacks_keep_their_names():
    found = [[(s.name, s.layers) for s in scan] for scan in scans(layers_of([1, 2] * 3 + [3] * 2))]
    first = [("layers", range(0, 6, 2)), ("layers_1", range(1, 6, 2))]
    assert found == [first, [("layers_2", range(6, 8))]]
