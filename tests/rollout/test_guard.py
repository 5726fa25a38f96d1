"""Environments that fail, wait, hang, or hold objects that work on one thread only."""

import asyncio
import functools
import signal
import sqlite3
import sys
import threading
import time

import numpy as np
import pytest
from etils import epath

from jaxplan.core.errors import EnvironmentFailedError, NoReplyError, UnfinishedError
from jaxplan.core.protocols import Completion, Environment, Expert
from jaxplan.core.records import Advice, Outcome, Turn
from jaxplan.envs.alfworld.env import Households
from jaxplan.envs.world.clone import Clone
from jaxplan.envs.world.wrapper import WorldModelWrapper
from jaxplan.methods.knowself.probe import Probe
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes, read_episodes
from jaxplan.rollout.guard import guarded
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.limits import DEFAULT_LIMITS, Limits

WON = Outcome("Won.", 1.0, done=True, success=True)


class Easy(Environment):
    """Any action wins."""

    name, splits = "easy", ("test",)

    def tasks(self, split):
        return list("abcd")

    def reset(self, task):
        self.task = task
        return task

    def instruction(self):
        return "Go."

    def step(self, action):
        return WON


IMPATIENT = Limits(step_timeout=1.0)


async def agent(history):
    await asyncio.sleep(0)
    return Turn("Action: go")


def play(make_env, player=agent, **options):
    return play_episodes(make_env, player, {"test": list("abcd")}, **options)


def endings(make_env, player=agent, **options):
    return [episode.ending for episode in play(make_env, player, **options)]


def failing_on_b(method, fail):
    def broken(self, *arguments):
        is_b = "b" in (getattr(self, "task", None), *arguments)
        return fail() if is_b else getattr(Easy, method)(self, *arguments)

    return type("Broken", (Easy,), {method: broken})


@pytest.fixture
def hang():
    released = threading.Event()
    yield released.wait
    released.set()


def cancel():
    raise asyncio.CancelledError


@pytest.mark.parametrize("fail", [lambda: 1 / 0, sys.exit, lambda: next(iter(())), cancel])
@pytest.mark.parametrize(
    "method", ["task_type", "reset", "instruction", "agent_view", "parse_action", "step"]
)
def test_whatever_raises_ends_only_its_own_episode(method, fail):
    assert endings(failing_on_b(method, fail)) == ["done", "error", "done", "done"]


@pytest.mark.parametrize("answer", [None, ("seen", 1.0, True), Outcome(None), Outcome("", np.nan)])
def test_an_answer_that_is_no_outcome_is_an_error(answer):
    assert endings(failing_on_b("step", lambda: answer)) == ["done", "error", "done", "done"]


def test_numpys_numbers_and_lone_surrogates_are_stored(tmp_path):
    async def garbled(history):
        return Turn("Thought: \udc80\nAction: go")

    odd = Outcome("half \ud83d", np.float32(1), np.True_, np.True_, metrics={"m": np.int64(2)})
    path = epath.Path(tmp_path / "run.jsonl")
    play(failing_on_b("step", lambda: odd), garbled, path=path)
    stored = read_episodes(path)[1]
    assert (stored.success, stored.metrics, stored.last_observation) == (True, {"m": 2}, "half �")
    assert stored.steps[0].text == "Thought: �\nAction: go"


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_call_that_hangs_ends_only_its_own_episode(method, hang):
    episodes = play(failing_on_b(method, hang), limits=IMPATIENT)
    assert [episode.success for episode in episodes] == [True, False, True, True]
    assert f"{method} gave no answer in eval.step_timeout=1 seconds" in episodes[1].error


def test_a_result_stands_if_close_hangs(hang):
    assert endings(failing_on_b("close", hang), limits=IMPATIENT) == ["done"] * 4


def test_an_async_step_has_the_time_limit_too():
    class Remote(Easy):
        async def step_async(self, action):
            return await asyncio.sleep(1e6 * (self.task == "b"), WON)

    episodes = play(Remote, limits=IMPATIENT)
    assert ["step_timeout" in (e.error or "") for e in episodes] == [False, True, False, False]


def test_code_that_is_not_async_has_the_time_limit_too(hang):
    env = guarded(failing_on_b("step", hang), IMPATIENT)()
    assert (env.reset("a"), env.step("go"), env.reset("b")) == ("a", WON, "b")
    with pytest.raises(EnvironmentFailedError, match="step_timeout"):
        env.step("go")


def test_steps_that_wait_overlap_each_with_its_own_connection():
    together = threading.Barrier(4, timeout=60)

    class Slow(Easy):
        def __init__(self):
            self.db = sqlite3.connect(":memory:")

        def step(self, action):
            together.wait()
            self.db.execute("select 1")
            return WON

    assert endings(Slow) == ["done"] * 4


class Taught(Easy, Expert):
    def expert(self):
        return self

    def advise(self):
        return Advice("Easy.", "go", "always", "go")


def demonstrated(make_env, limits=DEFAULT_LIMITS):
    return list(demonstrate(make_env, list(map(DemonstrationSpec, "abcd")), limits))


def probed(make_env, limits=DEFAULT_LIMITS):
    class Model:
        async def generate(self, messages, sampling):
            return Completion("Action: go")

    async def job(task):
        return (await Probe()(Model(), guard(), DemonstrationSpec(task))).to_json()

    guard = guarded(make_env, limits)
    return run_jobs(job, "abcd", label="probes", limits=limits)


@pytest.mark.parametrize("gather", [demonstrated, probed])
def test_an_experts_steps_overlap_and_may_share_a_connection(gather):
    together, db = threading.Barrier(4, timeout=60), sqlite3.connect(":memory:")
    for step in (together.wait, lambda: db.execute("select 1")):
        made = type("Made", (Taught,), {"step": lambda *_, step=step: (step(), WON)[1]})
        assert len(gather(made)) == 4


@pytest.mark.parametrize("gather", [demonstrated, probed])
def test_an_experts_step_that_hangs_gives_no_data(gather, hang):
    class Stuck(Taught):
        def step(self, action):
            return hang() if self.task == "b" else WON

    with pytest.raises(UnfinishedError, match=r"(?s)1 of 4 .*step_timeout"):
        gather(Stuck, IMPATIENT)


def test_steps_that_compute_take_turns():
    calls = []

    class Parsing(Easy):
        def step(self, action):
            calls.append(self.task)
            until = time.thread_time() + 0.02  # Several times the interval at which threads switch.
            while time.thread_time() < until:
                pass
            calls.append(self.task)
            return WON

    play(Parsing)
    assert "".join(calls) == "aabbccdd"


@pytest.mark.parametrize("opened_early", [False, True])
@pytest.mark.parametrize("shown_to_the_agent", [False, True])
def test_episodes_may_share_one_connection(opened_early, shown_to_the_agent):
    database = functools.cache(lambda: sqlite3.connect(":memory:"))

    class Shared(Easy):
        def step(self, action):
            try:
                database().execute("select 1")
            except sqlite3.Error as error:
                if shown_to_the_agent:
                    return Outcome(f"Error: {error}", done=True)
                raise
            return WON

    if opened_early:
        database()
    assert [episode.success for episode in play(Shared)] == [True] * 4


def test_an_environment_may_need_the_main_thread():
    class Alarmed(Easy):
        def step(self, action):
            signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
            return WON

    class Windowed(Easy):
        main_thread = True

        def __init__(self):
            self.made_on = threading.current_thread()

        def step(self, action):
            assert self.made_on is threading.current_thread() is threading.main_thread()
            return WON

    assert endings(Alarmed) == endings(Windowed) == ["done"] * 4


def test_a_built_in_environment_is_stepped_on_the_callers_thread(monkeypatch):
    threads = set()
    monkeypatch.setattr(Households, "step", lambda *_: threads.add(threading.get_ident()) or WON)
    play_episodes(Households, agent, {"train": ["train/household-1", "train/household-2"]})
    assert threads == {threading.get_ident()}


def test_a_clone_is_made_on_its_environments_thread_and_its_failure_is_an_error():
    class Cloned(Easy):
        def __init__(self):
            self.db = sqlite3.connect(":memory:")

        def clone(self):
            self.db.execute("select 1" if self.task != "b" else "nonsense")
            return Cloned()

    async def careful(history):
        return Turn("Action: go" if len(history) > 3 else "[Simulation] go")

    episodes = play(WorldModelWrapper(make_env=Cloned, world=Clone()), careful)
    assert [episode.ending for episode in episodes] == ["done", "error", "done", "done"]
    assert [call.forecast for call in episodes[0].steps[0].simulations] == ["won"]


@pytest.mark.parametrize("where", ["critic", "second attempt"])
def test_an_outage_between_attempts_is_no_loss(where):
    async def silent(history):
        raise NoReplyError("The reply was empty.")

    class Retrier:
        __call__ = staticmethod(agent)

        async def retry(self, lost):
            return await silent(()) if where == "critic" else silent

    episode = play(failing_on_b("step", lambda: Outcome("", 0.5, done=True)), Retrier())[1]
    assert (episode.ending, episode.error, episode.reward) == ("error", "The reply was empty.", 0)
