import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.data.scoring import score_examples
from jaxplan.model.sharding import make_mesh
from jaxplan.train.losses import RpoLoss, sft_loss
from jaxplan.train.settings import TrainSettings
from jaxplan.train.step import (
    compiled_from_shapes,
    init_train_state,
    make_train_step,
    summed_gradient,
)
from tests.helpers import branching_examples, plain_score, random_model

forest_gradient = jax.jit(summed_gradient, static_argnums=(0, 1))


def one_at_a_time(loss, config, params, examples):
    """The papers' formulas, with each sequence run alone."""
    scores = [
        [sum(plain_score(config, params, s) for s in side) for side in e.sides] for e in examples
    ]
    lengths = [sum(s.weights.sum() for s in e.sides[0]) for e in examples]
    if loss is sft_loss:
        return -sum(score for (score,) in scores) / sum(lengths)
    total = 0
    for (chosen, rejected), length, example in zip(scores, lengths, examples, strict=True):
        d = (chosen - example.reference[0]) - (rejected - example.reference[1])
        nll = -chosen / length if loss.length_normalise else -chosen
        total += jnp.logaddexp(0, -loss.beta * d) + loss.alpha * nll
    return total / len(examples)


@pytest.mark.parametrize(
    ("loss", "seed"),
    [
        *((sft_loss, seed) for seed in (0, 1)),
        *((RpoLoss(beta=0.01, alpha=0.7), seed) for seed in (2, 3)),
        pytest.param(RpoLoss(beta=0.02, length_normalise=False), 1, marks=pytest.mark.quick),
    ],
)
def test_forests_give_the_loss_and_gradient_of_one_sequence_at_a_time(model, loss, seed):
    examples = branching_examples(seed, count=7, sides=1 if loss is sft_loss else 2, longest=100)
    expected, expected_gradient = jax.value_and_grad(one_at_a_time, 2)(
        loss, model.spec.config, model.params, examples
    )
    # Short rows split the trees over several micro-batches of unlike sizes.
    packing = (
        PackingConfig(row_tokens=256)
        if seed % 2
        else PackingConfig(row_tokens=768, rows_per_device=2)
    )
    batch = forest_batch(examples, packing, mesh=model.spec.mesh, slots=7)
    sums, gradient = forest_gradient(model.spec, loss, model.params, {}, batch)
    np.testing.assert_allclose(sums.loss / sums.divisor, expected, rtol=1e-5)
    for ours, theirs in zip(*map(jax.tree.leaves, (gradient, expected_gradient)), strict=True):
        np.testing.assert_allclose(ours / sums.divisor, theirs, atol=1e-4 * np.abs(theirs).max())


def run_steps(model, loss, examples, steps=3, clip_norm=1.0, **settings):
    batch = forest_batch(examples, PackingConfig(row_tokens=128), mesh=model.spec.mesh, slots=12)
    optimizer = TrainSettings(learning_rate=1e-2, **settings).make_optimizer()
    step = make_train_step(model, loss, optimizer, clip_norm=clip_norm)
    state, history = init_train_state(model, optimizer), []
    for _ in range(steps):
        state, metrics = step(state, batch, learning_rate=1e-2)
        history.append(jax.device_get(metrics))
    return state, history


@pytest.mark.parametrize(
    ("sizes", "loss", "optimizer", "remat"),
    [
        ({"data": 2, "fsdp": 2, "tensor": 2}, RpoLoss(beta=0.01), "adamw", "full"),
        ({"data": 1, "fsdp": 2, "sequence": 4}, RpoLoss(beta=0.01), "adamw", "none"),
        ({"data": 1, "fsdp": 8}, sft_loss, "muon", "matmuls"),
    ],
)
@pytest.mark.slow
def test_eight_devices_give_the_losses_of_one(model, sizes, loss, optimizer, remat):
    examples = branching_examples(5, count=12, sides=1 if loss is sft_loss else 2, longest=40)
    sharded = random_model(mesh=make_mesh(**sizes), remat=remat)
    (_, one), (state, eight) = (
        run_steps(m, loss, examples, optimizer=optimizer, weight_decay=0.1)
        for m in (model, sharded)
    )
    np.testing.assert_allclose([m["loss"] for m in eight], [m["loss"] for m in one], rtol=2e-5)
    assert one[-1]["loss"] < one[0]["loss"]
    large = [leaf for leaf in jax.tree.leaves(state) if leaf.size >= 512]
    assert len(large) > 10
    assert not any(leaf.sharding.is_fully_replicated for leaf in large)


def test_devices_that_split_only_the_rows_gather_nothing():
    spec = random_model(mesh=make_mesh(data=2)).spec
    step = compiled_from_shapes(spec, sft_loss, TrainSettings(learning_rate=1, row_tokens=128))
    assert " all-reduce(" in step.as_text()
    assert " all-gather(" not in step.as_text()


@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_the_dpo_term_starts_at_ln_2_and_falls_and_alpha_weights_only_the_nll(model, alpha):
    examples = branching_examples(6, count=6, sides=2, longest=20)
    scores = score_examples(model, examples, PackingConfig(row_tokens=128))
    examples = [
        dataclasses.replace(e, reference=tuple(s)) for e, s in zip(examples, scores, strict=True)
    ]
    _, (first, *_, last) = run_steps(model, RpoLoss(alpha=alpha), examples)
    assert first["dpo"] == pytest.approx(math.log(2), abs=1e-4)
    assert first["loss"] == pytest.approx(math.log(2) + alpha * first["nll"], abs=1e-4)
    assert last["dpo"] < 0.6


@pytest.mark.parametrize("limit", [0.0, 0.01, 1e6])
def test_the_mean_gradient_is_clipped_to_the_limit(model, limit):
    examples = branching_examples(6, count=6, sides=1, longest=20)
    state, (metrics,) = run_steps(model, sft_loss, examples, steps=1, clip_norm=limit)
    adam, *_ = state.optimizer
    gradient = jax.grad(one_at_a_time, 2)(sft_loss, model.spec.config, model.params, examples)
    norm = float(optax.tree.norm(gradient))
    assert metrics["grad_norm"] == pytest.approx(norm, rel=1e-4)
    assert optax.tree.norm(adam.mu) == pytest.approx(0.1 * min(norm, limit or norm), rel=1e-4)


def test_nothing_decays_unless_told():
    params = {"a": {"kernel": jnp.ones(4)}}
    transformation = TrainSettings(learning_rate=1).make_optimizer()
    state = transformation.init(params)
    updates, _ = transformation.update(
        {"a": {"kernel": jnp.zeros(4)}}, state, params, learning_rate=1
    )
    assert not updates["a"]["kernel"].any()


def test_only_the_tables_follow_their_own_rate():
    params = {"head": jnp.ones(4), "embedding": jnp.ones(4), "a": {"kernel": jnp.ones(4)}}
    transformation = TrainSettings(learning_rate=1, table_rate=0.25).make_optimizer()
    updates, _ = transformation.update(params, transformation.init(params), params, learning_rate=1)
    sizes = [float(-update[0]) for update in jax.tree.leaves(updates)]
    assert sizes == pytest.approx([1, 0.25, 0.25], rel=1e-4)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.5, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 2 / 3, 1 / 3]),
        ("cosine", [0.5, 1, 1, 0.75, 0.25]),
    ],
)
def test_schedules_worked_by_hand(schedule, rates):
    settings = TrainSettings(learning_rate=1.0, schedule=schedule, warmup=0.4)
    assert [settings.learning_rate_at(step, 5) for step in range(1, 6)] == pytest.approx(rates)
