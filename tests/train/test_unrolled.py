"""The step that one GPU gets. A CPU can run its arithmetic too."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.model import compiling, lora
from jaxplan.model.adapted_matmul import adapted_matmul
from jaxplan.model.architecture import PROJECTIONS, Adapter, Compute
from jaxplan.model.from_scratch import config_named
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import abstract_mesh
from jaxplan.train.losses import sft_loss
from jaxplan.train.memory import micro_batch_memory
from jaxplan.train.step import init_train_state, make_train_step
from tests.helpers import branching_examples, plain_score, random_model

ADAPTER = Adapter(rank=4, alpha=6.0, targets=PROJECTIONS)
ON_A_GPU = compiling.reads_in_place(jax.default_backend())


def adapted(model):
    model, rng = lora.with_adapter(model, ADAPTER, seed=0), np.random.default_rng(0)
    own = lora.split(model.spec, model.params)[0]
    return model.with_params(
        jax.tree.map(lambda p: p + rng.normal(0, 0.1, p.shape).astype("f"), own)
    )


def merged(model, own):
    """The weights of a model with no adapter, which computes the same."""
    params = lora.join(own, lora.split(model.spec, model.params)[1])
    if adapter := model.spec.config.adapter:
        rows = params.pop("embedding_rows")
        params["embedding"] = params["embedding"].at[np.array(adapter.tokens)].set(rows)
        for linear in map(params["layers"].get, PROJECTIONS):
            change = jnp.matmul(linear.pop("lora_a"), linear.pop("lora_b"), precision="highest")
            linear["kernel"] += ADAPTER.scale * change
    return params


@pytest.mark.parametrize(
    ("change", "remat"), [(None, "none"), (adapted, "none"), (adapted, "full")]
)
def test_the_unrolled_step_has_the_gradient_of_a_plain_decoder(monkeypatch, change, remat):
    base = random_model(remat=remat, layers=3)
    model, examples = change(base) if change else base, branching_examples(0, count=3, sides=1)
    monkeypatch.setattr(compiling, "reads_in_place", lambda _: True)
    assert compiling.for_training(model.spec, "gpu").compute.unrolled

    def plain_loss(own):
        sequences, params = [s for e in examples for s in e.sides[0]], merged(model, own)
        total = sum(plain_score(base.spec.config, params, s) for s in sequences)
        return -total / sum(s.weights.sum() for s in sequences)

    optimizer = optax.sgd(1.0)
    state = init_train_state(model, optimizer)
    batch = forest_batch(examples, PackingConfig(row_tokens=384), mesh=model.spec.mesh, slots=3)
    step = make_train_step(model, sft_loss, optimizer)
    after, metrics = step(state, batch)
    loss, gradient = jax.jit(jax.value_and_grad(plain_loss))(state.params)
    np.testing.assert_allclose(metrics["loss"], loss, rtol=1e-5)
    for old, new, expected in zip(
        *map(jax.tree.leaves, (state.params, after.params, gradient)), strict=True
    ):
        np.testing.assert_allclose(old - new, expected, atol=1e-6 + 1e-3 * np.abs(expected).max())
    jax.jit(step).trace(state, batch)  # JAX refuses compiler options within another program.


def test_a_change_too_small_to_round_to_moves_the_mean_all_the_same():
    rng = np.random.default_rng(0)
    x, frozen = rng.uniform(0, 1, (512, 256)), rng.uniform(0, 1, (256, 512))  # These give about 64.
    x, frozen = jnp.asarray(x, "float32"), jnp.asarray(frozen, "bfloat16")

    @functools.partial(jax.jit, compiler_options=compiling.IN_PLACE if ON_A_GPU else None)
    def rounded(x, frozen, a, b):
        return adapted_matmul(x, frozen, a, b, "bfloat16").astype("bfloat16")

    a, b = jnp.full((256, 16), 1 / 128), jnp.full((16, 512), 1 / 512)  # These give about 1 / 32.
    moved = rounded(x, frozen, a, b).astype("f") - rounded(x, frozen, a, 0 * b).astype("f")
    assert moved.mean() == pytest.approx(1 / 32, rel=0.05)


def spec_of(name="google/gemma-2-2b-it", remat="none", devices=1, **changes):
    mesh = abstract_mesh((devices, 1, 1, 1, 1))
    config = dataclasses.replace(config_named(name), **changes)
    return ModelSpec(config, Compute(dtype="bfloat16", remat=remat), mesh)


@pytest.mark.parametrize(
    "options",
    [
        {"remat": "full"},
        {"devices": 2},
        {"adapter": ADAPTER, "bits": 4},
        {"name": "Qwen/Qwen3-30B-A3B-Instruct-2507"},
        {"name": "Qwen/Qwen3.5-4B"},
    ],
)
def test_layers_stay_in_a_loop_where_unrolling_could_cost_memory(monkeypatch, options):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    assert not compiling.for_training(spec_of(**options), "gpu").compute.unrolled


def test_the_plan_counts_the_rounded_copy_on_a_jax_that_unrolls(monkeypatch):
    def planned(version):
        monkeypatch.setattr(jax, "__version_info__", version)
        return sum(micro_batch_memory(spec_of(), PackingConfig(), "gpu").values())

    in_a_layer = 2304 * (2 * 2048 + 2 * 1024 + 3 * 9216)
    assert planned((0, 11, 2)) - planned((0, 10, 2)) == 2 * 26 * in_a_layer
