import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

from jaxplan.core.errors import DivergedError, InputError
from jaxplan.model.sharding import make_mesh
from jaxplan.train.loop import steps_for_tokens, train
from jaxplan.train.losses import sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings
from tests.helpers import branching_examples, logged, opened, random_model, spare

EXAMPLES = branching_examples(0, count=10, sides=1, longest=20)
SETTINGS = TrainSettings(
    learning_rate=1e-2,
    batch_size=3,
    epochs=2,
    checkpoint_every=3,
    row_tokens=128,
)


class KilledAtStep5(MetricsLog):
    def add(self, step, metrics):
        super().add(step, metrics)
        if step == 5:
            raise KeyboardInterrupt


def run(model, folder, log=MetricsLog, loss=sft_loss, examples=EXAMPLES, settings=SETTINGS):
    folder = epath.Path(folder)
    return train(
        spare(model), examples, loss, settings, folder=folder / "c", log=log(folder, "sft")
    )


@pytest.fixture(scope="module")
def unbroken(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, run(model, folder)


@pytest.mark.parametrize(("devices", "tolerance"), [(1, 0), (4, 1e-5)])
def test_a_killed_run_resumes_with_the_same_losses_even_on_fewer_devices(
    model, unbroken, tmp_path, devices, tolerance
):
    with pytest.raises(KeyboardInterrupt):
        run(random_model(mesh=make_mesh(data=1, fsdp=devices)), tmp_path, KilledAtStep5)
    blank = dataclasses.replace(model, params=jax.tree.map(jnp.zeros_like, model.params))
    run(blank, tmp_path)
    assert logged(tmp_path, "step") == list(range(1, 9))
    np.testing.assert_allclose(logged(tmp_path), logged(unbroken[0]), rtol=tolerance)


def test_a_run_does_not_go_on_with_examples_that_give_another_number_of_steps(model, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(model, tmp_path, KilledAtStep5)
    with pytest.raises(InputError, match="started for 8 steps, and its data now gives 4"):
        run(model, tmp_path, examples=EXAMPLES[:6])


def test_a_stored_model_loads_whole_on_another_mesh(unbroken):
    folder, trained = unbroken
    loaded = opened(folder / "c", data=2, fsdp=2, tensor=2)
    jax.tree.map(np.testing.assert_array_equal, loaded.params, trained.params)
    text = "[Knowledge]take the red mug"
    assert loaded.chat.encode(text) == trained.chat.encode(text)
    assert list((folder / "tensorboard" / "sft").iterdir())


def test_a_token_budget_is_met_in_the_fewest_steps(unbroken):
    five_steps = sum(logged(unbroken[0], "tokens")[:5])
    assert steps_for_tokens(EXAMPLES, SETTINGS, five_steps) == 5
    assert steps_for_tokens(EXAMPLES, SETTINGS, five_steps + 1) == 6


def poisoned_loss(logprobs, rows):
    sums = sft_loss(logprobs, rows)
    return sums._replace(loss=sums.loss + jnp.log(rows.reference.min() + 1))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(
    model, tmp_path
):
    examples = [
        dataclasses.replace(e, reference=(-9.0 * (n == 4),)) for n, e in enumerate(EXAMPLES)
    ]
    settings = SETTINGS.changed({"batch_size": 1, "shuffle": "none"})
    with pytest.raises(DivergedError, match=r"step 5, where loss is nan.*checkpoint of step 3"):
        run(model, tmp_path, loss=poisoned_loss, examples=examples, settings=settings)
    kept = opened(tmp_path / "c")
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(kept.params))
    assert logged(tmp_path, "step") == [1, 2, 3, 4]

    for file in (tmp_path / "c" / "3" / "params").rglob("d/*"):
        file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(InputError, match=r"Can't read .*c/3"):
        opened(tmp_path / "c")


def test_each_round_trains_on_what_the_weights_so_far_give_and_resumes(model, unbroken, tmp_path):
    def in_rounds(folder, log):
        def refresh(current, number):
            seen.append((number, np.array(current.params["embedding"])))
            return EXAMPLES[number:]

        folder, settings = (
            epath.Path(folder),
            SETTINGS.changed({"epochs": 1, "schedule": "constant"}),
        )
        where = {"folder": folder / "c", "log": log(folder, "sft")}
        return train(spare(model), EXAMPLES, sft_loss, settings, rounds=2, refresh=refresh, **where)

    seen = []
    in_rounds(tmp_path / "whole", MetricsLog)
    with pytest.raises(KeyboardInterrupt):
        in_rounds(tmp_path / "killed", KilledAtStep5)
    after_round_1 = opened(tmp_path / "killed/c").params["embedding"]
    in_rounds(tmp_path / "killed", MetricsLog)
    assert [number for number, _ in seen] == [2] * 3
    for _, embedding in seen:
        np.testing.assert_array_equal(embedding, after_round_1)
    assert logged(tmp_path / "killed") == logged(tmp_path / "whole")
    tokens = logged(tmp_path / "whole", "tokens")
    assert (len(tokens), tokens[:4]) == (8, logged(unbroken[0], "tokens")[:4])
    assert tokens[4:] != tokens[:4]
