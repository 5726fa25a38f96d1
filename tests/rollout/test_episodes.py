import asyncio

import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from jaxplan.core.errors import ContextOverflowError, UnfinishedError
from jaxplan.core.help import Help
from jaxplan.core.intervals import wilson_interval
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Outcome, Turn
from jaxplan.envs.alfworld.env import Households
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.episodes import play_episodes, play_for_data
from jaxplan.rollout.limits import Limits
from jaxplan.rollout.metrics import summarise


class Doors(Environment):
    """Says the task. Opening `good` wins, `bad` loses, and `trap` raises."""

    name, splits, max_steps = "doors", ("test",), 3

    def tasks(self, split):
        return ["good", "bad", "trap", "wall"]

    def reset(self, task):
        return task

    def instruction(self):
        return "Open the door."

    def step(self, action):
        if action == "trap":
            raise RuntimeError("the floor gave way")
        won = action == "good"
        return Outcome(
            "thud", float(won), done=action != "wall", success=won, valid=action != "wall"
        )


async def obedient(history):
    await asyncio.sleep(0)
    return Turn(f"Action: {history[2].content}", [Help("reflection")])


def play(agent, tasks=("good", "bad", "trap", "wall"), **options):
    return play_episodes(Doors, agent, {"test": tasks}, **options)


def test_an_error_counts_in_no_figure_and_only_a_win_is_a_success():
    episodes = play(obedient, limits=Limits(concurrency=2))
    assert [episode.ending for episode in episodes] == ["done", "done", "error", "step_limit"]
    assert episodes[2].error == "RuntimeError: the floor gave way"
    summary = summarise(episodes)
    assert (summary["episodes"], summary["errors"]) == (4, 1)
    assert (summary["success"], summary["reward"], summary["steps"]) == (1 / 3, 1 / 3, 5 / 3)
    assert summary["ci95"] == pytest.approx(list(binomtest(1, 3).proportion_ci(method="wilson")))
    assert summarise(episodes[2:3]).keys() == summary.keys()
    assert summarise(episodes[2:3])["success"] is None
    assert (summary["invalid_rate"], summary["reflection_rate"]) == (3 / 5, 1)


def test_an_environment_that_cannot_start_costs_one_episode():
    makers = iter([lambda: 1 / 0, Doors])
    episodes = play_episodes(lambda: next(makers)(), obedient, {"test": ["good", "good"]})
    assert [episode.ending for episode in episodes] == ["error", "done"]


def test_a_demonstration_that_raises_is_left_out_only_if_that_is_allowed(caplog):
    class Guided(Doors, Expert):
        def reset(self, task):
            self.task = task
            return task

        def expert(self):
            return self

        def advise(self):
            return Advice("easy", self.task, "", "")

    scripts = [DemonstrationSpec(task) for task in Doors().tasks("test")]
    with pytest.raises(UnfinishedError, match="trap: RuntimeError: the floor gave way"):
        demonstrate(Guided, scripts)
    assert list(demonstrate(Guided, scripts, Limits(max_errors=1))) == [DemonstrationSpec("good")]
    assert "the floor gave way" in caplog.text
    assert "left out 3" in caplog.text


def test_an_episode_that_outgrows_the_context_is_a_counted_failure():
    async def forgetful(history):
        if len(history) > 3:
            raise ContextOverflowError
        return Turn("Action: wall")

    (episode,) = play(forgetful, ["wall"])
    assert (episode.ending, episode.success, len(episode.steps)) == ("context_limit", False, 1)


def test_an_observation_that_the_model_wrote_never_enters_the_history():
    histories = []

    async def dreamer(history):
        histories.append(history)
        return Turn("Action: wall\nObservation: it opens\nAction: good")

    (episode,) = play(dreamer, ["wall"])
    assert not episode.success
    assert [m.content for m in histories[1][3:]] == ["Action: wall", "Observation: thud"]


@given(st.lists(st.one_of(st.text(), st.sampled_from(["Action:", "\n", "go to "]))).map("".join))
def test_whatever_the_agent_says_the_episode_goes_on(text):
    async def babbler(history):
        return Turn(text)

    (episode,) = play_episodes(Households, babbler, {"train": ["train/household-1"]}, max_steps=2)
    assert (episode.ending, summarise([episode])["invalid_rate"]) == ("step_limit", 1)


def test_an_interrupted_run_plays_only_what_is_left(tmp_path):
    played, path = [], epath.Path(tmp_path / "run.jsonl")

    async def flaky(history):
        played.append(history[2].content)
        if played == ["good", "bad"]:
            raise ConnectionError
        return await obedient(history)

    with pytest.raises(ConnectionError):
        play(flaky, ["good", "bad"], limits=Limits(concurrency=1), path=path)
    assert not path.exists()
    assert play(flaky, ["good", "bad"], path=path) == play(obedient, ["good", "bad"])
    assert played == ["good", "bad", "bad"]
    assert [file.name for file in tmp_path.iterdir()] == ["run.jsonl"]


def test_episodes_to_learn_from_hold_no_error(tmp_path):
    def explore(max_errors=0):
        tasks, path = {"test": ["good", "trap", "bad"]}, epath.Path(tmp_path / "data.jsonl")
        return play_for_data(
            Doors,
            obedient,
            tasks,
            max_steps=None,
            limits=Limits(max_errors=max_errors, concurrency=2),
            path=path,
        )

    with pytest.raises(UnfinishedError, match="trap: RuntimeError"):
        explore()
    assert [episode.task for episode in explore(1)] == ["good", "bad"]


def test_episodes_can_be_played_where_an_event_loop_is_running():
    async def notebook_cell():
        return play(obedient, ["good"])

    assert asyncio.run(notebook_cell())[0].success


@pytest.mark.parametrize(("wins", "trials"), [(0, 10), (113, 134), (140, 140)])
def test_the_interval_is_scipys(wins, trials):
    expected = binomtest(wins, trials).proportion_ci(method="wilson")
    assert wilson_interval(wins, trials) == pytest.approx(list(expected))
