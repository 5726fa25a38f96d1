"""What commands do about faults outside the agent, signals, and a workdir of another run."""

import csv
import gc
import json
import os
import signal
import subprocess
import sys

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.terminal import printable
from jaxplan.pipeline.agent_recipe import AgentRecipe
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.workdir import Workdir
from tests import outages
from tests.helpers import recipe_of
from tests.lakes import Puddles

ENV = "tests.outages:Parity"


@pytest.fixture
def command(monkeypatch):
    """Gives a command's status, and the tasks that it played."""

    def run(*words, down=""):
        monkeypatch.setenv("DOWN", down)
        outages.played.clear()
        return main(list(map(str, words))), "".join(sorted(outages.played))

    return run


def evaluation(workdir):
    return ["eval", "--env", ENV, "--split", "test", "--method", "even", "--workdir", str(workdir)]


def recipe(workdir):
    return ["run", outages.__file__, "--workdir", workdir]


def figures(workdir, *keys):
    return [[row[key] for key in keys] for row in Workdir(workdir).results()]


def test_errors_fail_the_command_count_in_nothing_and_are_played_again(
    tmp_path, command, capsys, caplog
):
    assert command(*evaluation(tmp_path), down="135") == (1, "0123456789")
    out, err = capsys.readouterr()
    assert out.split()[3] == "errors"
    assert out.splitlines()[2].split()[:5] == ["even", "test", "10", "3", "71.4%"]
    assert "3 of 10 episodes of even" in err
    assert "5: ConnectionError: unreachable" in err
    assert command(*evaluation(tmp_path), down="3") == (1, "135")
    assert command(*evaluation(tmp_path)) == (0, "3")
    assert "done before" not in caplog.text
    assert command(*evaluation(tmp_path)) == (0, "")
    assert "done before" in caplog.text
    assert figures(tmp_path, "episodes", "errors", "success") == [[10, 0, 0.5]]


def test_a_recipe_that_met_errors_ends_as_one_that_met_none(tmp_path, command):
    clean, troubled = tmp_path / "clean", tmp_path / "troubled"
    assert command(*recipe(clean))[0] == 0
    assert command(*recipe(troubled), down="12")[0] == 1
    assert figures(troubled, "errors", "success") == [[2, 0.5], [2, 1]]
    assert Workdir(troubled).results()[1]["against"]["even"]["helped"] == 4
    assert command(*recipe(troubled)) == (0, "1122")
    for name in (
        "results.json",
        "plots/wins.json",
        "episodes/even.jsonl",
        "data/causes_even.jsonl",
    ):
        assert (troubled / name).read_text() == (clean / name).read_text()


def test_a_task_that_fails_for_good_can_be_accepted_and_an_outage_cannot(tmp_path, command, capsys):
    advised = "--config.eval.max_errors=1"
    assert command(*recipe(tmp_path), "--config.eval.max_errors=99", down="0123456789")[0] == 1
    assert figures(tmp_path, "name", "errors", "success") == [["even", 10, None]]
    assert command(*recipe(tmp_path), down="4")[0] == 1
    assert advised in capsys.readouterr().err
    assert command(*recipe(tmp_path), advised, down="4") == (0, "44")
    assert command(*recipe(tmp_path), advised, down="4") == (0, "")
    assert figures(tmp_path, "errors") == [[1], [1]]
    assert command(*recipe(tmp_path), "--config.eval.step_timeout=5") == (0, "44")


def test_losses_that_format_1_stored_for_faults_are_errors_and_are_played_again(tmp_path, command):
    command(*evaluation(tmp_path))
    lost = {"success": False, "reward": 0.0, "version": 1}
    episodes = [row | {"version": 1} for row in files.read_jsonl(tmp_path / "episodes/even.jsonl")]
    episodes[0] |= lost | {"ending": "error", "error": "OSError"}
    episodes[2] |= lost | {"counts": {"empty_replies": 1}}
    episodes[2]["steps"][0]["text"] = ""
    episodes[3]["other_attempts"] = [{k: v for k, v in episodes[0].items() if k != "version"}]
    (tmp_path / "episodes/even.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    (row,) = Workdir(tmp_path).results()
    del row["errors"]
    row |= {"success": 0.3, "endings": {"done": 9, "error": 1}}
    (tmp_path / "results.json").write_text(json.dumps({"version": 1, "runs": [row]}))
    (tmp_path / "stages/eval.json").write_text('{"version": 1, "seconds": 9, "trained": false}')

    assert figures(tmp_path, "errors", "success") == [[3, 3 / 7]]
    assert jaxplan.compare(tmp_path)["results"].errors.tolist() == [3]
    assert command(*evaluation(tmp_path)) == (0, "023")
    assert figures(tmp_path, "errors", "success") == [[0, 0.5]]


def test_a_study_plays_every_cell_reports_the_errors_and_stays_unfinished(
    tmp_path, command, capsys
):
    study = ["study", outages.__file__, "--recipe", outages.__file__, "--workdir", tmp_path]
    assert command(*study, "--seeds", "0", down="1")[0] == 1
    assert "In the cell second, seed 0, 1 of 10 episodes" in capsys.readouterr().err
    assert command(*study, "--seeds", "0", "--list")[0] == 0
    assert capsys.readouterr().out.count("to do") == 2
    with (tmp_path / "outages/report_tables/results.csv").open() as file:
        assert [row["errors"] for row in csv.DictReader(file)] == ["1"] * 4
    assert command(*study, "--seeds", "0") == (0, "1111")


def test_the_report_has_every_note_of_the_terminal_and_text_controls_neither(
    tmp_path, command, capsys, monkeypatch
):
    command(*recipe(tmp_path / "w"), down="1")
    said = capsys.readouterr()
    notes = said.out.splitlines()[4:]
    assert len(notes) == 3
    stored = jaxplan.compare(tmp_path / "w")["notes"].note.map(printable).tolist()
    warnings = ["At the start: There is no expert.", "In the stage prepare: The numbers are small."]
    assert stored == notes + warnings

    monkeypatch.setattr("builtins.input", lambda _: "odd")
    assert command("play", "--env", ENV, "--task", "1")[0] == 0
    assert command("report", tmp_path / "w", "--out", tmp_path / "r.html")[0] == 0
    assert (
        "1 ended in an error, so the figures are of the other 9"
        in (tmp_path / "r.html").read_text()
    )
    played_and_reported = capsys.readouterr().out
    for text in (*said, played_and_reported):
        assert r"\x1b[2J\x9b\u202e[bold]:smile:" in text
        assert not set(text) & set("\x1b\x9b\u202e")


@pytest.mark.slow
def test_a_hung_step_does_not_keep_the_process_alive(tmp_path):
    words = [sys.executable, "-m", "jaxplan", *evaluation(tmp_path), "--config.eval.step_timeout=1"]
    ended = subprocess.run(
        words, env=os.environ | {"HANG": "4"}, capture_output=True, text=True, timeout=300
    )
    assert ended.returncode == 1
    assert "4: The environment's step gave no answer" in ended.stderr
    assert "44.4%" in ended.stdout


def test_sigterm_during_garbage_collection_as_a_stage_begins(tmp_path, command, monkeypatch):
    def signal_once(*_):
        gc.callbacks.remove(signal_once)
        signal.raise_signal(signal.SIGTERM)

    def prepare(self):
        gc.callbacks.append(signal_once)
        gc.collect(0)

    with monkeypatch.context() as patch:
        patch.setattr(outages.Recipe, "_prepare", prepare)
        assert command(*recipe(tmp_path)) == (143, "")
    assert command(*recipe(tmp_path))[0] == 0


def test_a_hash_that_a_workdir_lacks_is_adopted_and_then_held(tmp_path):
    def start(**data):
        with Workdir(tmp_path).opened(Config(), command={"name": "eval"}, data=data):
            pass

    start(test="a" * 64)
    start(test="a" * 64, endpoint_model="good", template="one\ntwo")
    with pytest.raises(InputError) as refusal:
        start(test="b" * 64, endpoint_model="bad", template="one\nthree")
    assert str(refusal.value).splitlines()[:-1] == [
        f"{tmp_path} holds a different run, on another model.",
        "  data.endpoint_model: was 'good', now 'bad'",
        "  data.template: these lines have changed",
        *("    @@ -2 +2 @@", "    -two", "    +three"),
        "  data.test: its content has changed (the hash was aaaaaaaaaaaa, now bbbbbbbbbbbb)",
    ]


@pytest.mark.parametrize("name", ["rules.json", "selector.npz", "knowledge/manual.json"])
def test_a_recipe_does_not_go_on_with_other_knowledge(tmp_path, command, capsys, name):
    words = [*recipe(tmp_path / "w"), f"--config.eval.knowledge={tmp_path / 'given'}"]
    file = tmp_path / "given" / name
    file.parent.mkdir(parents=True)
    file.write_text("one")
    assert command(*words)[0] == 0
    file.write_text("two")
    assert command(*words)[0] == 2
    assert f"data.{file.name}: its content has changed" in capsys.readouterr().err


def test_the_recipe_that_rl_starts_from_keeps_the_limits_that_were_given(tmp_path, monkeypatch):
    def started(recipe, choose):
        raise InputError(f"{recipe.limits.max_errors} errors in {recipe.limits.step_timeout:g} s")

    monkeypatch.setattr("jaxplan.methods.foresight.recipe.ForesightRecipe.run", started)
    with pytest.raises(InputError, match="3 errors in 7 s"):
        jaxplan.run(
            "foresight_rl_tiny", tmp_path, config={"eval.max_errors": 3, "eval.step_timeout": 7}
        )


class Flooded(Puddles):
    def reset(self, task):
        self.task = task
        return super().reset(task)

    def step(self, action):
        if self.task in os.environ["DOWN"].split():
            raise ConnectionError("unreachable")
        return super().step(action)


def test_a_task_that_fails_for_good_is_named_and_can_be_left_out_of_a_tokenizer(
    tmp_path, command, capsys, monkeypatch
):
    def new_model(recipe, data, texts, apart):
        raise InputError(f"A model of {len(texts)} texts")

    monkeypatch.setattr(AgentRecipe, "model_for", new_model)
    config = {"env": f"{__name__}:Flooded", "expert.tasks": 8, "foresight.whole_share": 1}
    first = recipe_of("foresight_tiny", config).expert_tasks[0]
    words = ["run", "foresight_tiny", "--workdir", tmp_path]
    words += [f"--config.{key}={value}" for key, value in config.items()]
    assert command(*words, down=first)[0] == 1
    assert f"{first}: ConnectionError: unreachable" in capsys.readouterr().err
    assert command(*words, "--config.eval.max_errors=1", down=first)[0] == 2
    assert "A model of" in capsys.readouterr().err
