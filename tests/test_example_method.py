"""A method outside the package gets all that a built-in one gets."""

import pathlib

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from tests.helpers import undeclared_files
from tests.pipeline.test_method_recipes import ENV, PLAY, SMALL

EXAMPLE = pathlib.Path(__file__).parents[1] / "examples/rejection_sampling.py"
CONFIG = SMALL | {"expert.tasks": 24, "warm.steps": 60, "train.steps": 2}


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)


def test_it_runs_in_a_study_that_shares_its_first_stages_and_reports_its_column(tmp_path, capsys):
    (study := tmp_path / "tasks.py").write_text(
        "def get_cells(_): return {f'n{n}': {'config': {'rft.tasks': n}} for n in (12, 24)}"
    )
    folder = pathlib.Path(jaxplan.study(study, tmp_path, recipe=EXAMPLE, seeds=[0], config=CONFIG))
    few, many = folder / "n12/seed_0", folder / "n24/seed_0"
    for stage, is_shared in (("warm", True), ("eval_warm", True), ("sample", False)):
        first, second = (files.read_json(each / f"stages/{stage}.json") for each in (few, many))
        assert (first == second) == is_shared
    assert undeclared_files(many) == []
    tried = files.read_jsonl(many / "data/rft_tried.jsonl")
    won = sum(episode["success"] for episode in tried)
    assert (len(tried), len(files.read_jsonl(many / "data/rft_won.jsonl"))) == (24, won)
    results = jaxplan.compare(many)["results"]
    assert results[results.run == "rft"].kept.tolist() == [won / 24] * 2

    words = ["eval", "--model", str(many), "--method", "rejection_sampling:METHOD", "--env", ENV]
    words += [f"--config.{key}={value}" for key, value in (PLAY | {"agent.temperature": 1}).items()]
    assert main([*words, "--split", "seen", "--workdir", str(tmp_path / "eval")]) == 0
    assert "\nsampling " in capsys.readouterr().out


def test_its_keys_are_listed_and_checked(capsys):
    assert main(["config", str(EXAMPLE), "--config.rft.tasks=7"]) == 0
    assert "rft.tasks=7\n    The training tasks that the agent tries." in capsys.readouterr().out
    for flag, message in (
        ("rft.tasks=0", "above 0"),
        ("rft.taks=1", "Did you mean 'rft.tasks'"),
        ("agent.gamma=0.5", "would have no effect"),
    ):
        assert main(["config", str(EXAMPLE), f"--config.{flag}"]) == 2
        assert message in capsys.readouterr().err
