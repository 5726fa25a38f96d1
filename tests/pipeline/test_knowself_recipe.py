"""The whole recipe, at a size that only just learns the form of a turn."""

import json
import math
import shutil
import signal
import subprocess
import sys

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.model.storage import Checkpoint
from tests import stored_runs
from tests.helpers import chat_server, undeclared_files
from tests.notebooks import notebook_outputs

pytestmark = pytest.mark.slow

SMALL = {
    "mesh.data": 2,
    "mesh.fsdp": 1,
    "tiny.width": 32,
    "tiny.layers": 2,
    "tiny.heads": 2,
    "tiny.head_dim": 16,
    "tiny.mlp_width": 64,
    "expert.tasks": 24,
    "expert.practice": 0.5,
    "warm.steps": 60,
    "warm.learning_rate": 0.02,
    "train.steps": 8,
    "train.batch_size": 2,
    "train.row_tokens": 2048,
    "train.checkpoint_every": 5,
    "eval.episodes": 3,
    "eval.max_steps": 4,
    "eval.max_tokens": 24,
    "eval.concurrency": 8,
    "lens.episodes": 12,
}


def command(workdir, **changes):
    flags = [f"--config.{key}={value}" for key, value in (SMALL | changes).items()]
    return ["run", "households_tiny", "--workdir", str(workdir), *flags]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Made in a process of its own, as the killed run is: the last bits depend on the threads."""
    folder = tmp_path_factory.mktemp("recipe") / "run"
    subprocess.run([sys.executable, "-m", "jaxplan", *command(folder)], check=True)
    return folder


def losses(workdir):
    return [(r["stage"], r["step"], r["loss"]) for r in files.read_jsonl(workdir / "metrics.jsonl")]


def test_the_results_have_every_run_and_base_has_as_many_tokens(workdir):
    runs = {(r["name"], r["split"]): r for r in files.read_json(workdir / "results.json")["runs"]}
    splits = ("valid_seen", "valid_unseen")
    assert set(runs) == {(n, s) for n in ("base", "knowself_sft", "knowself") for s in splits}
    base, stage_1, knowself = (runs[n, splits[0]] for n in ("base", "knowself_sft", "knowself"))
    assert stage_1["training_tokens"] < knowself["training_tokens"] <= base["training_tokens"]
    assert base["training_tokens"] - knowself["training_tokens"] < 1500
    assert (knowself["selector"], knowself["episodes"]) == ("trained", 3)
    assert knowself["games"].startswith("generated households")


def test_the_stages_declare_all_that_they_make(workdir):
    assert undeclared_files(workdir) == []


def test_a_tiny_recipe_splits_the_cpu_into_devices(workdir):
    assert files.read_json(workdir / "config.json")["devices"] == ["cpu", "cpu"]


def test_the_warm_start_learns_and_stage_2_starts_from_its_reference(workdir):
    rows = files.read_jsonl(workdir / "metrics.jsonl")
    warm = [row["loss"] for row in rows if row["stage"] == "warm"]
    assert warm[-1] < warm[0] / 3
    first = next(row for row in rows if row["stage"] == "knowself")
    assert first["dpo"] == pytest.approx(math.log(2), abs=1e-3)


def test_the_agent_is_probed_on_games_that_it_has_not_seen(workdir):
    warm = {row["task"] for row in files.read_jsonl(workdir / "data/warm.jsonl")}
    probed = {row["task"] for row in files.read_jsonl(workdir / "data/probes.jsonl")}
    assert len(warm | probed) == len(warm) + len(probed) == 36
    assert sum(task.startswith("practice/") for task in warm | probed) == 12


def test_a_finished_run_prints_its_table_again_and_refuses_another_config(workdir, capsys):
    before = losses(workdir)
    assert main(command(workdir)) == 0
    printed = capsys.readouterr().out
    assert printed.count("knowself_sft  valid_") == 2
    assert printed.endswith(f"Layer lens: {workdir}/lens/knowself.png\n")
    assert main(command(workdir, **{"rpo.beta": 0.1})) == 2
    assert "rpo.beta: was 0.5, now 0.1" in capsys.readouterr().err
    assert losses(workdir) == before


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(workdir, tmp_path):
    """Each process is killed once the work that it is waited on for has begun."""
    killed = tmp_path / "run"
    arguments = [sys.executable, "-m", "jaxplan", *command(killed)]
    for sign in ("checkpoints/warm/10", "data/pairs.jsonl", "episodes/base.jsonl"):
        with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
            while not (killed / sign).exists():
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.01)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    subprocess.run(arguments, check=True, capture_output=True)
    assert losses(killed) == losses(workdir)
    for name in ("results.json", "episodes/knowself.jsonl", "lens/knowself.json"):
        assert (killed / name).read_text() == (workdir / name).read_text()


def test_the_stored_agent_plays_as_it_did_in_the_recipe(workdir, tmp_path, capsys):
    options = {key: value for key, value in SMALL.items() if key.startswith(("mesh", "eval"))}
    agent = jaxplan.load_agent(workdir, config=options)
    episodes = jaxplan.play(agent, "households", "valid_unseen", episodes=3, max_steps=4)
    stored = files.read_jsonl(workdir / "episodes/knowself.jsonl")[3:]
    assert episodes == [jaxplan.Episode.from_json(row) for row in stored]
    assert episodes[0].steps[0].text in str(episodes[0])

    flags = [f"--config.{key}={value}" for key, value in options.items()]
    where = ["--env", "households", "--split", "valid_unseen", "--workdir", str(tmp_path)]
    assert main(["eval", "--model", str(workdir), "--method", "knowself", *where, *flags]) == 0
    assert files.read_jsonl(tmp_path / "episodes/knowself.jsonl") == stored
    other = str(workdir / "checkpoints/knowself_sft")
    assert main(["eval", "--model", other, "--method", "knowself", *where, *flags]) == 2
    assert "data.model: its content has changed" in capsys.readouterr().err


def test_the_lens_command_measures_again_what_the_recipe_stored(workdir, capsys):
    stored = json.loads((workdir / "lens/knowself.json").read_text())["rows"]
    assert main(["lens", str(workdir)]) == 0
    assert "layer 2" in capsys.readouterr().out
    expected = [mean for row in stored for mean in row["mean"]]
    assert list(jaxplan.layer_lens(workdir).summary()["mean"]) == pytest.approx(expected, abs=1e-5)
    assert (workdir / "lens/knowself.png").read_bytes().startswith(b"\x89PNG")


def test_a_cell_that_borrows_stages_ends_as_a_run_that_made_its_own(workdir, tmp_path):
    """The lender is that run, passed off as one that differs from its marked turns on."""
    lender = shutil.copytree(workdir, tmp_path / "earlier/neither/seed_0")
    description = files.read_json(lender / "config.json")
    description["config"]["knowself"]["help"] = "none"
    files.write_json(lender / "config.json", description)
    files.write_json(tmp_path / "earlier/study.json", {"cells": ["neither"]})
    extras = {"knowself.random_control": True, "lens.awareness": True}
    cells = {"full": {"config": extras, "stages": ["eval_random", "awareness"]}}
    (grid := tmp_path / "own.py").write_text(f"def get_cells(config):\n    return {cells}")
    study = ["study", str(grid), "--seeds", "0", "--recipe", *command(tmp_path)[1:]]
    done = subprocess.run([sys.executable, "-m", "jaxplan", *study], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shared = [line.split(":")[0].strip() for line in done.stderr.splitlines() if "shared" in line]
    assert shared == ["expert", "warm", "probe", "rules"]
    own = tmp_path / "own/full/seed_0"
    assert losses(own) == [row for row in losses(workdir) if row[0] != "base"]
    for name in ("episodes/knowself.jsonl", "data/lens_turns.jsonl"):
        assert (own / name).read_text() == (workdir / name).read_text()
    means, expected = (
        [
            mean
            for row in files.read_json(path / "lens/knowself.json")["rows"]
            for mean in row["mean"]
        ]
        for path in (own, workdir)
    )
    assert means == pytest.approx(expected, abs=1e-6)
    tables = jaxplan.compare(tmp_path / "own")
    assert set(tables["results"].run) == {"knowself", "random"}
    assert tables["awareness"].Brier.between(0, 1).tolist() == [True] * 6


@pytest.mark.parametrize("steered", [{"bias": 100}, {"rate": 1}, {"bias": -100}, {"rate": 0}])
def test_an_agent_can_be_made_to_ask_always_or_never(workdir, steered):
    ((key, value),) = steered.items()
    options = {key: value for key, value in SMALL.items() if key.startswith(("mesh", "eval"))}
    agent = jaxplan.load_agent(workdir, config=options | {f"agent.knowledge_{key}": value})
    (episode,) = jaxplan.play(agent, "households", "valid_seen", episodes=1, max_steps=3)
    assert {step.rule is not None for step in episode.steps} == {value > 0}


@pytest.mark.parametrize(("number", "pictures"), [(1, 0), (2, 5), (3, 2)])
def test_a_notebook_runs(workdir, tmp_path, number, pictures):
    toy = stored_runs.__file__
    settings = {"WORKDIR": str(workdir), "CONFIG": SMALL, "PAIRS": 4, "RECIPE": "households_tiny"}
    if number == 1:  # It trains the quickstart itself.
        settings = {"WORKDIR": str(tmp_path / "run"), "CONFIG": SMALL}
    if number == 3:
        settings = {"STUDY": toy, "RECIPE": toy, "FOLDER": str(tmp_path)}
    outputs = notebook_outputs(number, settings)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == pictures
    assert any("<table" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_the_llm_driven_form_runs_from_a_stored_model_with_lora_and_two_rounds(
    workdir, tmp_path, monkeypatch
):
    def read(checkpoint, shapes, original=Checkpoint.read):
        if not (tmp_path / "stages/knowself.json").exists():
            read_before_the_end_of_stage_2.add(checkpoint.folder.name)
        return original(checkpoint, shapes)

    def teacher(request):
        prompt = request["messages"][0]["content"]
        if "MERGE" in prompt:
            return "MERGE 1 2: When in doubt, look."
        return "RULE 1" if "RULE <number>" in prompt else f"NEW: When lost {len(prompt)}, look."

    roles = {f"knowself.{role}": "llm" for role in ("rethink", "writer", "selector")}
    start = {
        "model.source": workdir / "checkpoints/warm",
        "expert.warm_share": 0,
        "expert.tasks": 4,
        "expert.practice": 0,
        "lora.rank": 2,
        "lora.targets": "query",
        "knowself.rounds": 2,
        "knowself.round_tasks": 2,
    }
    read_before_the_end_of_stage_2 = set()
    monkeypatch.setattr(Checkpoint, "read", read)
    with chat_server(teacher) as url:
        config = (
            {key: value for key, value in SMALL.items() if not key.startswith("tiny.")}
            | roles
            | start
            | {"teacher.url": url, "knowself.max_rules": 2, "knowself.control": True}
        )
        runs = jaxplan.run("households_tiny", tmp_path, config=config)
    assert read_before_the_end_of_stage_2 == {"warm"}
    stage_2 = [r for r in files.read_jsonl(tmp_path / "metrics.jsonl") if r["stage"] == "knowself"]
    # Each round's reference is the model that it starts from.
    assert [r["dpo"] for r in stage_2[::8]] == pytest.approx([math.log(2)] * 2, abs=1e-4)
    first, second = (
        [row["pairs"][0]["prompt"][2]["content"] for row in files.read_jsonl(tmp_path / name)]
        for name in ("data/negatives.jsonl", "data/negatives_2.jsonl")
    )
    assert len(first) == len(second) == len({*first, *second}) / 2 == 2
    assert runs[-1]["writer"] == "llm"
    assert runs[2]["name"] == "control"
    rules = files.read_json(tmp_path / "knowledge/rules.json")["rules"]
    assert [rule["text"][:9] for rule in rules] == ["When in d", "When lost"]
    assert (
        "<knowledge>When in doubt, look.</knowledge>" in (tmp_path / "data/turns.jsonl").read_text()
    )
