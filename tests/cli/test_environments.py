import io
import json
import subprocess
import sys

import pytest

from jaxplan.cli.main import main
from jaxplan.envs.alfworld.env import Households
from tests.envs.test_expert import follow
from tests.helpers import write_rows

TASK = "valid_seen/household-2"


@pytest.fixture(scope="module")
def solution():
    env = Households()
    env.reset(TASK)
    return [advice.action for advice, _ in follow(env)]


def test_replay_prints_the_environments_own_bytes_for_actions_or_episodes(
    solution, tmp_path, capsys
):
    steps = [{"action": action} for action in (None, "dance", *solution)]
    rows = [{"task": TASK, "actions": ["dance", *solution]}, {"task": TASK, "steps": steps}]
    assert main(["replay", "--env", "households", str(write_rows(tmp_path / "a", rows))]) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first == second
    assert first["observations"][0].startswith("-= Welcome")
    assert first["observations"][1] == "Nothing happens."
    assert first["observations"][2].startswith("You arrive at loc ")
    assert (first["rewards"], first["done"]) == ([0] * len(solution) + [1], True)


@pytest.mark.parametrize("row", [{"task": TASK, "actions": "look"}, {"task": "x", "actions": []}])
def test_replay_names_a_bad_line(row, tmp_path, capsys):
    assert main(["replay", "--env", "households", str(write_rows(tmp_path / "a", [row]))]) == 2
    assert "a, line 1: " in capsys.readouterr().err


def test_a_person_can_play_and_ask_for_hints(solution, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(["?", "!", *solution]).upper()))
    assert main(["play", "--env", "households", "--task", TASK]) == 0
    printed = capsys.readouterr().out
    assert "\ninventory\n" in printed
    assert f"Try: {solution[0]}" in printed
    assert f"You won in {len(solution)} steps" in printed


def test_playing_does_not_import_jax():
    program = (
        "import sys; from jaxplan.cli.main import main; main(['play', '--env', 'households']);"
        "sys.exit(bool({'jax', 'transformers'} & set(sys.modules)))"
    )
    subprocess.run(
        [sys.executable, "-c", program], input=b"look\n", check=True, capture_output=True
    )
