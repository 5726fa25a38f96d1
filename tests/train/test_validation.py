"""`--eval-data` and Weights & Biases, through the commands."""

import json
import math

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.records import Conversation, Pair
from jaxplan.model import saves
from tests.helpers import chat, flags, write_rows

LEARNED = [chat(f"take {word}", "go to the red box") for word in ("mug", "box", "1", "2")]
HELD_OUT = [chat("take the mug", "go to the blue mug"), chat("open", "go to 2 2 1")]


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    jaxplan.save_model(model, (folder := tmp_path_factory.mktemp("validation")) / "model")
    for name, talks in (("train", LEARNED), ("valid", HELD_OUT)):
        write_rows(folder / f"sft_{name}", [Conversation(talk).to_json() for talk in talks])
        pairs = (Pair(talk[:1], talk[1:], chat("", "open")[1:]) for talk in talks)
        write_rows(folder / f"rpo_{name}", [pair.to_json() for pair in pairs])
    return folder


def trained(folder, workdir, kind="sft", valid="valid", **train):
    paths = {"model": "model", "data": f"{kind}_train", "eval-data": f"{kind}_{valid}"}
    train = {"steps": 200, "learning_rate": 0.02, "row_tokens": 128, "keep_checkpoints": 1} | train
    settings = flags(
        mesh={"fsdp": 1}, model={"dtype": "float32"}, train=train, validation={"every": 4}
    )
    given = (f"--{flag}={folder / name}" for flag, name in paths.items())
    return main([kind, *given, f"--workdir={workdir}", *settings])


def validation_losses(workdir, key="validation_loss"):
    return {r["step"]: r[key] for r in files.read_jsonl(workdir / "metrics.jsonl") if key in r}


def test_training_stops_early_and_the_best_step_stands_for_the_run(folder, tmp_path, capsys):
    assert trained(folder, tmp_path) == 0
    losses = validation_losses(tmp_path)
    best = min(losses, key=losses.get)
    assert list(losses) == list(range(4, best + 13, 4))
    assert saves.whole_steps(files.absolute(tmp_path / "checkpoints/sft")) == [best, best + 12]

    capsys.readouterr()
    scoring = ["score", f"--model={tmp_path}", f"--data={folder / 'sft_valid'}"]
    assert main([*scoring, *flags(mesh={"fsdp": 1}, model={"dtype": "float32"})]) == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    mean = -sum(row["logprob"] for row in rows) / sum(row["tokens"] for row in rows)
    assert losses[best] == pytest.approx(mean, rel=1e-4)

    (tmp_path / "stages/sft.json").unlink()  # As if it was killed just before its end.
    assert trained(folder, tmp_path) == 0
    assert validation_losses(tmp_path) == losses
    assert main(["report", str(tmp_path), f"--out={tmp_path / 'report.html'}"]) == 0


def test_held_out_pairs_have_the_start_as_their_reference(folder, tmp_path):
    assert trained(folder, tmp_path, "rpo", steps=1, learning_rate=0) == 0
    assert validation_losses(tmp_path, "validation_dpo") == {
        1: pytest.approx(math.log(2), abs=1e-4)
    }


def test_rows_that_are_all_trained_on_are_refused(folder, tmp_path, capsys):
    assert trained(folder, tmp_path, valid="train") == 2
    assert "Every row of" in capsys.readouterr().err


def test_weights_and_biases_gets_every_step(folder, tmp_path, monkeypatch):
    for name, value in (("MODE", "offline"), ("ERROR_REPORTING", "false"), ("CACHE_DIR", tmp_path)):
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    assert trained(folder, tmp_path / "run", steps=4, wandb="agents") == 0
    (stored,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    content = stored.read_bytes()
    for row in files.read_jsonl(tmp_path / "run/metrics.jsonl"):
        assert repr(row["loss"]).encode() in content
    assert all(word in content for word in (b"agents", b"run/sft", b"validation_loss"))
