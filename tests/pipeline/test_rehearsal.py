"""Rehearsals of the large recipes, the checks that come first, and the table of the paper."""

import csv
import json
import shutil
import types

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.envs.webshop.env import GeneratedShop
from jaxplan.methods import REGISTRY
from jaxplan.pipeline import rehearsal
from jaxplan.pipeline.studies.cells import cells_of
from jaxplan.pipeline.workdir import Workdir
from tests.families import write_family
from tests.helpers import chat_server, flags

SMALL = flags(mesh={"fsdp": 1}, train={"row_tokens": 8192})


@pytest.fixture(scope="module")
def local_model(tmp_path_factory):
    """Its tokenizer knows the games' phrases, which keeps their episodes short."""
    texts = [
        text
        for env in (jaxplan.make_env("households"), GeneratedShop())
        for task in env.tasks("train")[:20]
        for text in (env.reset(task), env.instruction())
    ]
    shape = {"width": 16, "layers": 1, "heads": 1, "kv_heads": 1, "head_dim": 16, "mlp_width": 16}
    model = jaxplan.tiny_model(texts, context=8192, copying_heads=False, mesh={"fsdp": 1}, **shape)
    return jaxplan.save_model(model, tmp_path_factory.mktemp("local") / "model")


@pytest.fixture
def teacher():
    def reply(request):
        prompt = request["messages"][0]["content"]
        asked.append(kind := next((k for k in replies if k in prompt), ""))
        return replies.get(kind, "Look around first.")

    replies = {
        "MERGE": "Merge 1 and 2: When a, b.",
        "RULE <": "Rule 1",
        "NEW": "**NEW**: When c, d.",
    }
    asked = []
    with chat_server(reply) as url:
        yield types.SimpleNamespace(flag=f"--config.teacher.url={url}", asked=asked)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "env"),
    [
        ("alfworld_llama70b", "households"),
        ("alfworld_qwen30b", "households"),
        ("webshop_gemma2b", "webshop-generated"),
    ],
)
def test_knowself_s_large_recipes_rehearse(local_model, teacher, tmp_path, capsys, recipe, env):
    given = [f"--model={local_model}", f"--env={env}", f"--workdir={tmp_path}", teacher.flag]
    assert main(["run", recipe, "--rehearse", *given, *SMALL]) == 0
    printed, left = capsys.readouterr().out, tmp_path / "rehearsal/run"
    assert set(teacher.asked) >= {"MERGE", "RULE <", "NEW"}
    assert {path.name for path in left.iterdir()} == {"data", "episodes", "knowledge", "replies"}
    assert files.read_jsonl(left / "data/pairs.jsonl")
    assert "teacher calls" in printed
    assert "won" not in printed
    assert main(["report", str(left)]) == 2
    jaxplan.pipeline.workdir.Workdir(tmp_path).check()


@pytest.mark.parametrize("family", ["gemma2", "llama3"])
def test_a_shrunken_model_of_the_same_family_stands_in(tmp_path, monkeypatch, family):
    monkeypatch.setattr(rehearsal, "_LARGEST_ON_A_CPU", 0)
    folder = write_family(family, tmp_path / "large")
    config = jaxplan.methods.REGISTRY.read_config(
        "alfworld_gemma2b", {"model.source": folder, "mesh.fsdp": 1}
    )
    with rehearsal._on_a_model_that_fits(config) as small:
        stored = json.loads(files.read_bytes(f"{small.model.source}/config.json"))
        ours, theirs = (
            jaxplan.load_model(each, mesh={"fsdp": 1}) for each in (small.model.source, folder)
        )
    assert (stored["model_type"], stored["hidden_size"]) == (family.rstrip("3"), 64)
    assert ours.chat.tokenizer.get_vocab() == theirs.chat.tokenizer.get_vocab()
    assert ours.chat.tokenizer.chat_template == theirs.chat.tokenizer.chat_template


def test_one_run_lists_all_that_is_wrong(tmp_path, capsys):
    (tmp_path / "notes.txt").touch()
    given = [f"--model={tmp_path / 'none'}", f"--data-dir={tmp_path}", f"--workdir={tmp_path}"]
    assert main(["run", "alfworld_llama8b", *given, *SMALL]) == 2
    first, *problems = capsys.readouterr().err.split("\n- ")
    assert "4 things are wrong" in first
    for problem, sign in zip(
        problems, ("teacher.url", "no model", "data get", "not empty"), strict=True
    ):
        assert sign in problem


def test_a_disk_that_is_too_small_for_every_stage_is_refused_at_once(
    local_model, tmp_path, monkeypatch
):
    one_stage = 12 * jaxplan.load_model(local_model, mesh={"fsdp": 1}).spec.config.weights
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=3 * one_stage))
    config = {"model.source": local_model, "env": "households", "mesh.fsdp": 1}
    with pytest.raises(jaxplan.InputError, match=r"^The checkpoints of this run need at least"):
        jaxplan.run("eto_alfworld_llama8b", tmp_path / "run", config=config)
    assert not (tmp_path / "run").exists()


def test_table1_has_a_cell_for_each_method_with_the_recipe_s_model(capsys):
    given = ["--recipe=webshop_gemma2b", "--workdir=unused", "--seeds=0", "--config.eto.rounds=1"]
    assert main(["study", "table1", *given, "--list"]) == 0
    methods = ["react", "reflexion", "expel", "eto", "knowagent", "wkm", "knowself"]
    assert capsys.readouterr().out.splitlines() == [f"{each}, seed 0: to do" for each in methods]


def test_a_rival_s_learning_rates_are_scaled_as_the_recipe_s_are():
    config = jaxplan.recipe_config("alfworld_smollm2")  # It has ten times KnowSelf's 2e-5.
    eto, wkm = (jaxplan.rival_cell(method, config)["config"] for method in ("eto", "wkm"))
    assert (eto["train.learning_rate"], wkm["warm.learning_rate"]) == pytest.approx((2e-4, 2e-3))


def table1_cell(name, overrides):
    cells = cells_of(REGISTRY, "table1", "alfworld_smollm2", [0], overrides)
    return next(cell for cell in cells if cell.name == name)


def test_wkm_as_a_rival_learns_the_expert_s_games_as_the_warm_start_does():
    train = table1_cell("wkm", {}).config.train
    assert (train.learning_rate, train.epochs) == pytest.approx((2e-3, 1))


def test_table1_does_not_train_the_base_of_wkm(tmp_path):
    cell = table1_cell("wkm", {})
    stages = REGISTRY.make_recipe(cell.config, Workdir(tmp_path), None).stages()
    trained = [stage.name for stage in cell.wanted(stages) if stage.trains]
    assert trained == ["warm", "knowledge_model", "wkm"]


def test_knowagent_as_a_rival_explores_the_others_tasks_unless_a_flag_says_otherwise():
    assert table1_cell("knowagent", {}).config.knowagent.tasks == 80
    assert table1_cell("knowagent", {"knowagent.tasks": 9}).config.knowagent.tasks == 9


@pytest.mark.slow
def test_table1_is_written_by_task_type_and_says_what_made_it(local_model, tmp_path):
    given = ["--recipe=alfworld_llama8b", f"--workdir={tmp_path}", "--seeds=0,1", "--cell=react"]
    small = {"episodes": 6, "max_steps": 1, "max_tokens": 2, "concurrency": 2}
    given += [*flags(eval=small, model={"source": local_model}), "--config.env=households", *SMALL]
    assert main(["study", "table1", *given]) == 0
    assert main(["report", str(tmp_path / "table1"), f"--out={tmp_path / 'report.html'}"]) == 0
    react, *others = csv.DictReader(
        (tmp_path / "report_tables/table1.csv").read_text().splitlines()
    )
    assert [react[key] for key in ("method", "seeds", "tasks", "all")] == ["ReAct", "2", "6", "0.0"]
    assert float(react["all high"]) == pytest.approx(100 * 1.96**2 / (6 + 1.96**2), abs=0.01)
    assert [row["all"] for row in others] == [""] * 6
    assert {"put", "clean"} & react.keys()
    (row,) = files.read_json(tmp_path / "table1/react/seed_0/results.json")["runs"]
    assert row["made_with"].keys() == {"commit", "libraries", "devices", "cpu", "data"}
    assert (
        row["made_with"]["data"]["valid_unseen"]
        in (tmp_path / "report_tables/made_with.md").read_text()
    )
