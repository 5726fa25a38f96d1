"""Rounds whose examples are made while the round before trains."""

import asyncio
import dataclasses
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

from jaxplan.core import files
from jaxplan.core.overlap import meanwhile
from jaxplan.model.saves import whole_steps
from jaxplan.model.sharding import make_mesh
from jaxplan.rollout.jobs import run_jobs
from jaxplan.train.loop import train
from jaxplan.train.losses import sft_loss
from jaxplan.train.metrics import MetricsLog
from jaxplan.train.settings import TrainSettings
from tests.helpers import branching_examples, logged, random_model, spare

EXAMPLES, ROUNDS, LENGTH = branching_examples(0, count=6, sides=1, longest=20), 4, 3
SETTINGS = TrainSettings(
    learning_rate=1e-2, batch_size=2, epochs=1, checkpoint_every=1, row_tokens=128
)


def mark(model):
    return float(np.asarray(model.params["final_norm"]["scale"]).sum())


class Run:
    """Its examples depend on the weights that play, and its jobs last until the round's end."""

    def __init__(self, folder, keep=1, killed_at=None):
        self.folder, self.keep, self.killed_at = epath.Path(folder), keep, killed_at
        self.log, self.players = MetricsLog(self.folder, "sft"), {}

    def __call__(self, model):
        settings = SETTINGS.changed({"keep_checkpoints": self.keep})
        options = {"rounds": ROUNDS, "refresh": self.refresh, "overlap": True, "log": self.log}
        return train(
            spare(model), EXAMPLES, sft_loss, settings, folder=self.folder / "c", **options
        )

    def refresh(self, model, number):
        async def job(_):
            for _ in range(20_000):
                step = max(self.log.by_step("loss"), default=0)
                # Two quick steps can pass between looks.
                if self.killed_at and number == self.killed_at[0] and step >= self.killed_at[1]:
                    raise KeyboardInterrupt
                if step == (number - 1) * LENGTH:
                    self.players[number] = model
                    return {"mark": mark(model)}
                await asyncio.sleep(0.001)
            raise AssertionError("Training stood still while the jobs ran.")

        (row,) = run_jobs(job, [0], label="jobs", path=self.folder / f"round_{number}.jsonl")
        order = np.random.default_rng(int(row["mark"] * 1e6)).integers(6, size=6)
        return [dataclasses.replace(EXAMPLES[n], episode=place) for place, n in enumerate(order)]

    def marks(self):
        return [files.read_jsonl(self.folder / f"round_{n}.jsonl")[0]["mark"] for n in (2, 3, 4)]


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    (run := Run(tmp_path_factory.mktemp("whole"), keep=99))(model)
    return run


def test_a_round_is_played_during_the_one_before_by_the_weights_at_its_start(model, whole):
    read = ocp.StandardCheckpointer().restore
    saved = (read(whole.folder / f"c/{n * LENGTH}/params", model.params) for n in (1, 2))
    starts = [model, *map(model.with_params, saved)]
    assert whole.marks() == list(map(mark, starts))
    assert len(set(whole.marks())) == 3


def test_a_step_that_stalls_counts_against_no_timeout():
    def steps():
        yield lambda: True
        time.sleep(1.5)

    async def job(_):
        async with asyncio.timeout(1):
            for _ in range(9):
                await asyncio.sleep(0.001)
        return {"done": True}

    with meanwhile(steps()):
        assert run_jobs(job, [0], label="jobs") == [{"done": True}]


def test_devices_that_the_mesh_leaves_free_do_the_playing(whole, tmp_path):
    (run := Run(tmp_path))(random_model(mesh=make_mesh(data=1, fsdp=4)))
    assert run.players[3].params["embedding"].devices() == set(jax.devices()[4:6])
    assert run.marks()[:2] == pytest.approx(whole.marks()[:2], rel=1e-5)


@pytest.mark.parametrize("killed_at", [(2, 1), (2, 3), (3, 3), (3, 5), (4, 9)], ids=str)
def test_a_run_that_is_killed_while_it_plays_resumes_to_the_same_result(
    model, whole, tmp_path, killed_at
):
    with pytest.raises(KeyboardInterrupt):
        Run(tmp_path, killed_at=killed_at)(model)
    (run := Run(tmp_path))(model)
    assert run.marks() == whole.marks()
    assert logged(tmp_path) == logged(whole.folder)
    assert whole_steps(run.folder / "c") == [ROUNDS * LENGTH]
