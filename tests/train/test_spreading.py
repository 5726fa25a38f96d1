"""When a run splits its rows over devices, and that it then learns the same."""

import jax
import numpy as np
import pytest
from etils import epath

from jaxplan.core.chat import ScoredTokens
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Example
from jaxplan.model.sharding import make_mesh
from jaxplan.train.loop import train
from jaxplan.train.losses import sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings
from jaxplan.train.spreading import mesh_for
from tests.helpers import logged, random_model


def unrelated(count, length):
    tokens = np.random.default_rng(0).integers(0, 200, (count, length), np.int32)
    weights = (np.arange(length) > 0).astype(np.float32)
    return [Example(((ScoredTokens(own, weights),),), n) for n, own in enumerate(tokens)]


@pytest.mark.parametrize(
    ("count", "length", "heads", "split"),
    [(8, 1000, 8, 1), (4, 1000, 8, 2), (1, 1000, 8, 8), (1, 1000, 2, 2), (8, 4000, 8, 4)],
)
def test_rows_are_split_if_they_are_too_few_or_too_long(count, length, heads, split):
    model = random_model(mesh=make_mesh(data=1, fsdp=8), heads=heads)
    mesh = mesh_for(model, [unrelated(count, length)], PackingConfig(row_tokens=1024))
    assert (mesh.shape["fsdp"], mesh.shape["sequence"]) == (8 // split, split)


@pytest.mark.slow
def test_a_run_that_splits_its_rows_learns_the_same_and_gives_the_mesh_back(tmp_path, caplog):
    def run(name, **changes):
        folder, model = epath.Path(tmp_path / name), random_model(mesh=make_mesh(data=1, fsdp=8))
        settings = TrainSettings(steps=3, batch_size=1, learning_rate=1e-2, **changes)
        log = MetricsLog(folder, "sft")
        return train(model, unrelated(3, 500), sft_loss, settings, folder=folder / "sft", log=log)

    whole = run("whole", split_rows=False)
    assert "each row is split" not in caplog.text
    split = run("split")
    assert "each row is split over 4 devices" in caplog.text
    assert split.spec == whole.spec
    np.testing.assert_allclose(logged(tmp_path / "split"), logged(tmp_path / "whole"), rtol=1e-5)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), split.params, whole.params
    )
