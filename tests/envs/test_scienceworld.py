import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import pytest

import jaxplan
from jaxplan.cli.main import main
from jaxplan.envs.scienceworld import pool
from jaxplan.envs.scienceworld.env import ScienceWorld
from jaxplan.envs.scienceworld.expert import with_teleports
from jaxplan.envs.scienceworld.splits import FOLDER
from tests.helpers import local_server

pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="ScienceWorld needs Java")

TASK = "find-living-thing/0"
LISTS = {f"{s}_indices.json": [["task-3-find-living-thing", 0]] for s in ("train", "dev", "test")}
LISTS["max_steps.json"] = {"task-3-find-living-thing": 15}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("scienceworld"))
    with local_server(lambda path, _: (200, LISTS[path.removeprefix(f"/{FOLDER}/")])) as url:
        assert main(["data", "get", "scienceworld", "--mirror", url, "--data-dir", folder]) == 0
    yield folder
    pool.kill_all()


@pytest.fixture
def env(folder):
    env = ScienceWorld(folder)
    env.reset(TASK)
    yield env
    env.close()


def follow(env):
    steps = []
    while not (steps and steps[-1][1].done):
        assert len(steps) < env.max_steps
        steps.append((action := env.expert().advise().action, env.step(action)))
    return steps


def group(leader):
    """The living processes of a process group."""
    members = []
    for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, its_group, *_ = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        members += [int(path.parent.name)] * (state != "Z" and int(its_group) == leader)
    return members


def assert_ends(leader):
    deadline = time.monotonic() + 20
    while group(leader):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_papers_lists(real_data):
    from scienceworld.constants import ID2TASK

    env = ScienceWorld(str(real_data / "knowself"))
    assert [len(env.tasks(split)) for split in env.splits] == [1483, 194, 211]
    names = {env.task_type(task) for split in env.splits for task in env.tasks(split)}
    assert names == set(env._lists.step_limits) < set(ID2TASK.values())


def test_the_contract(folder):
    jaxplan.check_environment("scienceworld", data_dir=folder, tasks=1)


def test_the_expert_wins_after_a_detour_and_the_official_package_agrees(env):
    from scienceworld import ScienceWorldEnv

    steps = [(action, env.step(action)) for action in ("teleport to foundry", "sing")]
    steps += follow(env)
    assert (steps[1][1].valid, steps[-1][1].success, steps[-1][1].reward) == (False, True, 1)
    official = ScienceWorldEnv()
    official.load("find-living-thing", 0, "easy")
    official.reset()
    for action, outcome in steps:
        text, _, done, info = official.step(action)
        assert (sorted(text.split()), done) == (sorted(outcome.observation.split()), outcome.done)
        assert info["score"] / 100 <= outcome.reward


def test_a_wrong_focus_ends_as_a_loss_with_the_best_score_so_far(env):
    best = env.step(env.expert().advise().action).reward
    outcome = env.step("focus on air")
    assert (outcome.done, outcome.success, outcome.reward) == (True, False, best)
    assert best > 0


@pytest.mark.parametrize("task", ["boil", "boil/9999", "fly/0"])
def test_a_task_that_is_not_there(env, task):
    with pytest.raises(jaxplan.InputError):
        env.reset(task)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_a_worker_is_replaced_in_the_middle_of_an_episode(env, monkeypatch, how):
    env.step(env.expert().advise().action)
    lost = env._worker
    (java,) = set(group(lost.process.pid)) - {lost.process.pid}
    os.kill(java, how)
    monkeypatch.setattr(lost, "seconds_to_answer", 1)
    assert follow(env)[-1][1].success
    assert_ends(lost.process.pid)


def test_no_worker_outlives_a_run_that_is_killed(folder):
    program = (
        f"import jaxplan; env = jaxplan.make_env('scienceworld', data_dir={json.dumps(folder)});"
        f"env.reset({TASK!r}); print(env._worker.process.pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as run:
        leader = int(run.stdout.readline())
        assert len(group(leader)) == 2
        run.kill()
    assert_ends(leader)


def test_a_walk_becomes_one_teleport():
    walk = ["open door to hallway", "go to hallway", "look around", "go to Kitchen", "look around"]
    assert with_teleports(["wait", *walk]) == ["wait", "teleport to kitchen", "look around"]
