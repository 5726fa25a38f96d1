import asyncio
import csv
import json
import math
import shutil

import jax.numpy as jnp
import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.records import Conversation, Pair
from jaxplan.model.from_scratch import TINY_SHAPE
from tests.helpers import chat, chat_server, write_rows

ONE_DEVICE = ["--config.mesh.fsdp=1", "--config.train.row_tokens", "128"]
TINY = ["--model", "tiny", "--config.tiny.layers=1", "--config.tiny.width=32", *ONE_DEVICE]
TALKS = [chat(f"say {word}", f"[Knowledge] {word}") for word in ("red", "blue", "mug", "box")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    write_rows(folder / "talks.jsonl", [Conversation(talk).to_json() for talk in TALKS])
    pairs = [Pair(talk[:1], talk[1:], chat("", "[Knowledge] say")[1:]) for talk in TALKS]
    write_rows(folder / "pairs.jsonl", [pair.to_json() for pair in pairs])
    assert main(sft_command(folder, folder / "sft")) == 0
    return folder


def sft_command(folder, workdir, data="talks.jsonl"):
    settings = ["--config.train.steps=6", "--config.train.learning_rate=0.01"]
    return ["sft", *TINY, "--data", str(folder / data), "--workdir", str(workdir), *settings]


def scores(capsys, model, data):
    capsys.readouterr()
    assert main(["score", "--model", str(model), "--data", str(data), *ONE_DEVICE]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_rpo_starts_from_what_score_prints_and_widens_the_margin(folder, tmp_path, capsys):
    before = scores(capsys, folder / "sft", folder / "pairs.jsonl")
    assert [row["chosen"]["tokens"] for row in before] == [3] * 4
    paths = ["--model", folder / "sft", "--data", folder / "pairs.jsonl", "--workdir", tmp_path]
    settings = [
        "train.learning_rate=0.003",
        "train.batch_size=4",
        "train.epochs=5",
        "rpo.alpha=0.5",
    ]
    assert main(["rpo", *map(str, paths), *ONE_DEVICE, *(f"--config.{s}" for s in settings)]) == 0

    nll = -sum(row["chosen"]["logprob"] / 3 for row in before) / 4
    first = files.read_jsonl(tmp_path / "metrics.jsonl")[0]
    assert (first["step"], first["loss"]) == (1, pytest.approx(math.log(2) + 0.5 * nll, abs=1e-5))
    after = scores(capsys, tmp_path, folder / "pairs.jsonl")
    old, new = (
        sum(r["chosen"]["logprob"] - r["rejected"]["logprob"] for r in s) for s in (before, after)
    )
    assert new > old + 1


def test_a_renamed_model_scores_the_same(folder, tmp_path, capsys):
    moved = shutil.copytree(folder / "sft", tmp_path / "llama-gemma")
    assert scores(capsys, moved, folder / "talks.jsonl") == scores(
        capsys, folder / "sft", folder / "talks.jsonl"
    )


def doubled_loss(logprobs, rows):
    return jaxplan.LossSums(-2 * (logprobs * rows.weights).sum(), rows.weights.sum(), {})


def test_a_loss_can_come_from_another_package(folder, tmp_path):
    own = "--config.train.loss=tests.cli.test_learning:doubled_loss"
    assert main([*sft_command(folder, tmp_path), own]) == 0
    ours, theirs = (
        files.read_jsonl(f / "metrics.jsonl")[0]["loss"] for f in (folder / "sft", tmp_path)
    )
    assert theirs == pytest.approx(2 * ours)


def test_a_run_that_lost_its_last_checkpoint_is_unfinished_until_it_is_repeated(
    folder, tmp_path, capsys
):
    command = [*sft_command(folder, tmp_path), "--config.train.checkpoint_every=4"]
    assert main(command) == 0
    expected = scores(capsys, tmp_path, folder / "talks.jsonl")
    shutil.rmtree(tmp_path / "checkpoints/sft/6")
    assert main(["score", "--model", str(tmp_path), "--data", str(folder / "talks.jsonl")]) == 2
    assert "has not finished" in capsys.readouterr().err
    assert main(command) == 0
    assert scores(capsys, tmp_path, folder / "talks.jsonl") == expected


def test_running_out_of_device_memory_is_one_line(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        "jaxplan.pipeline.training.train",
        lambda *_, **__: jnp.ones((1 << 25, 1 << 25)).block_until_ready(),
    )
    assert main(sft_command(folder, tmp_path)) == 1
    assert "ran out of memory" in capsys.readouterr().err


def test_changed_data_does_not_resume(folder, capsys):
    write_rows(folder / "fewer.jsonl", [Conversation(TALKS[0]).to_json()])
    assert main(sft_command(folder, folder / "sft", "fewer.jsonl")) == 2
    assert "data.examples: its content has changed" in capsys.readouterr().err


def test_a_workdir_without_the_optional_keys_opens_and_resumes(folder, tmp_path, capsys):
    old = shutil.copytree(folder / "sft", tmp_path / "old")
    (old / "checkpoints/sft/6/sizes.json").unlink()
    description, run = (
        files.read_json(old / f) for f in ("checkpoints/sft/model.json", "config.json")
    )
    decoder = {key: description["decoder"][key] for key in ("vocab_size", "context", "tied_head")}
    decoder |= TINY_SHAPE | {"layers": 1, "width": 32, "rope_theta": 1e5}
    files.write_json(old / "checkpoints/sft/model.json", {"decoder": decoder, "steps": 6})
    del run["config"]["lora"], run["config"]["model"]["attention"]
    files.write_json(old / "config.json", run)
    talks = folder / "talks.jsonl"
    assert scores(capsys, old, talks) == scores(capsys, folder / "sft", talks)
    assert main(sft_command(folder, old)) == 0
    assert (old / "metrics.jsonl").read_text() == (folder / "sft/metrics.jsonl").read_text()


def test_a_folder_of_other_things_is_not_taken_over(folder, capsys):
    assert main(sft_command(folder, folder)) == 2
    assert "not a workdir, and not empty" in capsys.readouterr().err


EVAL = ["eval", "--endpoint", "http://127.0.0.1:1", "--env", "households", "--split"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "alfworld"], "Did you mean 'alfworld_tiny'"),
        (["run", "quickstart", "--config.lora.targets=query,q"], "down, not 'query,q'"),
        (["sft", *TINY, "--data", "talks.jsonl", "--config.lora.rank=2"], "needs a trained model"),
        (["run", "quickstart", "--config.sed=1"], "Did you mean 'seed'"),
        (["run", "quickstart", "--config.eval.splits=test"], "Unknown split 'test'"),
        (["run", "quickstart", "--config.knowself.writer=llm"], "teacher.url"),
        (["run", "quickstart", "--config.mesh.tensor=3"], "don't fit 8 devices"),
        (["run", "quickstart", "--config.model.source=nowhere"], "no model at nowhere"),
        (["run", "alfworld_tiny", "--data-dir", "nowhere"], "nowhere has no folder json_2.1.1"),
        (["sft", *TINY, "--data", "none.jsonl"], "no file none.jsonl"),
        (["sft", *TINY, "--data", "pairs.jsonl"], "pairs.jsonl, line 1: `jaxplan sft` needs"),
        (
            ["sft", *TINY, "--data", "talks.jsonl", "--config.model.context=5"],
            "line 1: it is 8 tokens",
        ),
        (["rpo", "--model", "nowhere", "--data", "pairs.jsonl"], "no model at nowhere"),
        (["run", "quickstart", "--config.env=json:loads"], "subclass of jaxplan.Environment"),
        ([*EVAL, "test", "--method", "plain"], "Unknown split 'test'"),
        ([*EVAL, "train", "--method", "know"], "Did you mean 'knowself'"),
    ],
)
def test_a_mistake_exits_with_2_before_a_workdir_is_made(
    folder, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(folder)
    assert main([*arguments, "--workdir", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_knowself_without_rules_is_refused_before_a_workdir_is_made(tmp_path, capsys):
    where = ["--env", "households", "--split", "train", "--workdir", str(tmp_path / "run")]
    with chat_server(lambda request: "Action: look") as url:
        assert main(["eval", "--endpoint", url, "--method", "knowself", *where]) == 2
    assert "needs rules" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_served_model_is_evaluated_in_a_users_environment(tmp_path, capsys):
    with chat_server(lambda request: f"Action: {request['messages'][2]['content']}") as url:
        where = [
            "--env",
            "tests.rollout.test_episodes:Doors",
            "--split",
            "test",
            "--workdir",
            str(tmp_path),
        ]
        assert main(["eval", "--endpoint", url, "--method", "plain", *where]) == 1
    (run,) = files.read_json(tmp_path / "results.json")["runs"]
    assert (run["name"], run["env"], run["success"]) == ("plain", "doors", 1 / 3)
    assert "1 ended in an error" in capsys.readouterr().out


def test_the_lens_reads_prompts_with_no_workdir_at_the_model_s_own_turn(folder, tmp_path):
    (tmp_path / "prompts.txt").write_text("say red\n\n=say blue\n")
    rows = [{"prompt": "say red"}, {"messages": [{"role": "user", "content": "=say blue"}]}]
    write_rows(tmp_path / "prompts.jsonl", rows)
    tables = []
    for data in tmp_path.glob("prompts.*"):
        given = {"model": folder / "sft", "data": data, "out": (out := tmp_path / data.suffix[1:])}
        assert main(["lens", *(f"--{k}={v}" for k, v in given.items()), *ONE_DEVICE]) == 0
        assert (out / "lens.png").read_bytes().startswith(b"\x89PNG")
        tables.append(list(csv.DictReader((out / "steps.csv").read_text().splitlines())))
    model = jaxplan.load_model(folder / "sft", mesh={"fsdp": 1})
    (asking,) = asyncio.run(jaxplan.Engine(model).score(chat("say red"), ["[Knowledge]"]))
    for first, *_ in (
        *tables,
        jaxplan.lens(model, ["say red"], row_tokens=128).steps().to_dict("records"),
    ):
        assert float(first["knowledge"]) == pytest.approx(math.exp(asking), abs=0.02)
        assert first["situation"] == "knowledgeable"
    ended = Conversation((*TALKS[0], *TALKS[1], *chat("Thanks."))).to_json()
    assert set(jaxplan.lens(model, [ended], row_tokens=128).steps()["step"]) == {1, 2}
    assert main(["lens", "--model", str(folder / "sft")]) == 2
