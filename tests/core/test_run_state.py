"""Two runs in one process don't affect each other."""

import concurrent.futures
import json
import sys
import threading

import pytest

from jaxplan.core.file_cache import file_cache
from jaxplan.core.progress import logger, noting_warnings, warn_once
from jaxplan.core.run_state import fresh_run
from jaxplan.core.waiting import wait_for, within
from jaxplan.envs import environment_maker
from jaxplan.envs.tools.toolbox import Toolbox, ToolsConfig


def test_a_warning_is_logged_once_in_each_run_and_noted_by_each_stage(caplog):
    for _ in range(2):
        with fresh_run():
            for _ in range(2):
                with fresh_run(), noting_warnings() as noted:
                    warn_once("Mind this.")
                    warn_once("Mind this.")
                assert noted == ["Mind this."]
    assert caplog.text.count("Mind this.") == 2


def test_runs_in_two_threads_each_note_their_own_warnings_and_those_of_their_tools():
    both_inside = threading.Barrier(2, timeout=30)

    def run(name):
        with fresh_run(), noting_warnings() as noted:
            both_inside.wait()
            wait_for(within(30, lambda: logger.warning(name)))
            both_inside.wait()
        return noted

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert list(threads.map(run, "ab")) == [["a"], ["b"]]


def test_a_file_is_read_once_until_it_changes_and_every_run_gets_its_warnings(tmp_path):
    reads = []

    @file_cache(maxsize=2)
    def read(path):
        reads.append(path.read_text())
        warn_once(f"It says {reads[-1]}.")
        return reads[-1]

    for text in ("one", "three"):
        (tmp_path / "a").write_text(text)
        for _ in range(2):
            with fresh_run(), noting_warnings() as noted:
                assert read(tmp_path / "a") == read(tmp_path / "a") == text
            assert noted == [f"It says {text}."]
    assert reads == ["one", "three"]


def test_a_folder_is_read_again_by_each_run_and_when_a_file_in_it_changes(tmp_path):
    reads = []
    read = file_cache(maxsize=2)(reads.append)
    for _ in range(2):
        with fresh_run():
            read(tmp_path)
            read(tmp_path)
    assert len(reads) == 2
    for text in ("one", "three"):
        (tmp_path / "a").write_text(text)
        read(tmp_path)
    assert len(reads) == 4


def test_a_new_environment_sees_the_questions_as_they_are_now(tmp_path):
    for question in ("Who?", "Since when?"):
        row = {"_id": "1", "question": question, "answer": "x", "context": [["T", ["S."]]]}
        (tmp_path / "easy.json").write_text(json.dumps([row]))
        assert environment_maker("hotpotqa", str(tmp_path))().reset("1") == f"Question: {question}"


@pytest.mark.parametrize("source", ["counting.py", "counting"])
def test_tools_start_afresh_with_the_modules_of_their_own_folder(tmp_path, monkeypatch, source):
    path_before = list(sys.path)
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        (tmp_path / name / "counted.py").write_text(f"calls = [{name!r}]")
        (tmp_path / name / "counting.py").write_text(
            "from counted import calls\ndef count():\n    calls.append(1)\n    return calls"
        )
        for _ in range(2):
            box = Toolbox(ToolsConfig(source=(source,), safe=("count",)))
            with box.stack:
                assert box.own_tools["count"].run({}) == [name, 1]
    assert sys.path == path_before
