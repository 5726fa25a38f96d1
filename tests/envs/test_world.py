import asyncio
import json
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxplan
from jaxplan.cli.main import main
from jaxplan.core import images, simulations, turns
from jaxplan.core.protocols import Query
from jaxplan.data.layouts import parse_example
from jaxplan.data.layouts.episodes import chat_of
from jaxplan.envs import environment_maker
from jaxplan.envs.grids.lake import SlipperyLake
from jaxplan.envs.grids.moves import MOVES
from jaxplan.envs.world.clone import Clone
from jaxplan.envs.world.wrapper import SIMULATE_FIRST
from jaxplan.rollout.metrics import summarise
from tests.helpers import write_rows
from tests.lakes import FALLS, WINS, Pond, lent, played, saying

plans = st.lists(st.sampled_from(list(MOVES)), min_size=1, max_size=5)


def forecasts(episode):
    return [[call.forecast for call in step.simulations] for step in episode.steps]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[Simulation] up; left.", [("up", "left")]),
        ("Hm.\n**Simulate:** up, left\n- [Simulation]: down", [("up", "left"), ("down",)]),
        ("[Simulation] pick(1, 2); place(3, 4)", [("pick(1, 2)", "place(3, 4)")]),
        ("[Simulation]", [()]),
        ("Thought: Simulation: no.\nAction: up", []),
        ("<reflection>\n[Simulation] up</reflection>", []),
    ],
)
def test_queries(text, expected):
    assert simulations.queries(text) == expected


@given(st.lists(st.from_regex(r"[a-z]+( [a-z]+|\(\d, -?\d\.\d\))?", fullmatch=True), min_size=1))
def test_a_written_plan_reads_back(plan):
    assert simulations.queries(simulations.query(plan)) == [tuple(plan)]
    turn = turns.plain_turn(simulations.plan_thought(plan), plan[0])
    assert simulations.plan_in(turn) == tuple(plan)


def test_predictions_join_the_history_and_cost_no_step():
    agent = saying(
        f"[Simulation] {FALLS}; up\nPrediction: I win.\nAction: down",
        f"[Simulation] right\n[Simulation] {WINS}\n[Simulation] fly",
        *["Action: right"] * 2,
    )
    episode = played(agent, lent(calls=5))
    assert episode.success
    assert forecasts(episode) == [["lost", "open", "won", "malformed"], []]
    last = agent.shown[-1]
    assert last[3].content == f"[Simulation] {FALLS}; up"
    assert last[4].content == "Prediction after 1 of 2 actions: You fall into a hole."
    assert " _ @ G" in last[6].content
    assert (simulations.step_start(agent.shown[2]), simulations.step_start(last)) == (2, 8)
    stored = jaxplan.Episode.from_json(episode.to_json())
    assert stored == episode
    assert chat_of(stored).messages[:-1] == last
    assert [history for history, _ in simulations.histories(stored)] == [agent.shown[0], last]
    figures = summarise([episode])
    assert (figures["simulation_rate"], figures["simulations"]) == (0.5, 4)


def test_a_stored_episode_is_training_data_with_its_simulations():
    episode = played(saying(f"[Simulation] {WINS}", *["Action: right"] * 2))
    assert parse_example(json.loads(json.dumps(episode.to_json())), "") == chat_of(episode)


@settings(max_examples=25)
@given(st.integers(0, 299), plans, plans, st.sampled_from([0, 0.5]))
def test_simulating_changes_neither_the_episode_nor_its_chance(number, moves, plan, noise):
    def seen(make_env, *before):
        texts = [text for move in moves for text in (*before, f"Action: {move}")]
        episode = played(saying(*texts), make_env, f"test/{number}", len(moves))
        return [step.observation for step in episode.steps], episode.last_observation

    assert seen(lent(SlipperyLake, Clone(noise)), simulations.query(plan)) == seen(SlipperyLake)


def test_a_simulation_does_not_know_how_the_real_ice_will_slip():
    def agree(copy):
        (env := SlipperyLake()).reset(f"test/{next(numbers)}")
        move = env.solution()[0]
        return copy(env).step(move) == env.step(move)

    numbers = iter(range(100))
    assert all(agree(SlipperyLake.clone) for _ in range(30))
    assert not all(agree(lambda env, n=n: env.imagined(n)) for n in range(30))


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_noise_is_the_chance_of_another_action(noise):
    (env := Pond()).reset("test/0")

    async def strayed():
        queries = (Query("", (FALLS,), seed, env.imagined) for seed in range(300))
        return [not (await Clone(noise).predict(query))[0].done for query in queries]

    assert statistics.fmean(asyncio.run(strayed())) == pytest.approx(
        noise, abs=0.07 * (0 < noise < 1)
    )


def test_calls_are_capped_at_each_step():
    ask = "[Simulation] up"
    agent = saying(ask, f"{ask}\n{ask}", ask, ask, "Action: right", ask, "Action: right")
    episode = played(agent, lent(calls=2))
    assert forecasts(episode) == [["open", "open", "refused"], ["open"], ["open"]]
    assert agent.shown[2][-1].content.endswith(simulations.NONE_LEFT)
    assert [step.valid for step in episode.steps] == [False, True, True]


def test_forced_mode_takes_no_action_that_no_simulation_came_before():
    texts = ["Action: right", "[Simulation] up", "Action: right"] * 2
    episode = played(saying(*texts), lent(mode="forced"))
    assert [step.valid for step in episode.steps] == [False, True, False, True]
    assert episode.steps[1].observation == SIMULATE_FIRST
    assert episode.success
    assert "you must try" in episode.instruction


@pytest.mark.parametrize("before", [["[Simulation]"], ["[Simulation] up", "No action."]])
def test_neither_an_empty_call_nor_an_earlier_steps_will_do_in_forced_mode(before):
    episode = played(saying(*before, "Action: right"), lent(mode="forced"), steps=len(before))
    assert episode.last_observation == SIMULATE_FIRST


class Broken:
    def __init__(self, error=None):
        self.error = error

    async def predict(self, query):
        if self.error:
            raise self.error
        await asyncio.sleep(60)


@pytest.mark.parametrize(("error", "cause"), [(OSError("dead"), "dead"), (None, "world.timeout")])
def test_a_world_model_that_fails_or_hangs_is_no_loss(error, cause):
    agent = saying("[Simulation] up", *["Action: right"] * 2)
    episode = played(agent, lent(world=Broken(error), timeout=0.01))
    assert (episode.ending, summarise([episode])["errors"]) == ("error", 1)
    assert cause in episode.error


def test_a_mistake_in_a_world_models_settings_stops_the_run():
    with pytest.raises(jaxplan.InputError, match="no key"):
        played(saying("[Simulation] up"), lent(world=Broken(jaxplan.InputError("no key"))))


@pytest.mark.usefixtures("drawing")
@pytest.mark.parametrize("mode", ["invisible", "normal", "forced"])
@pytest.mark.parametrize(
    "name", ["frozenlake-image", "sokoban", "navigation-image", "tabletop", "scenes"]
)
def test_each_task_is_won_in_each_mode_by_an_expert_that_simulates(name, mode):
    make = environment_maker(name)
    env = make() if mode == "invisible" else lent(make, mode=mode)()
    is_question = name == "scenes"

    async def expert(history):
        advice = env.expert().advise()
        if mode != "invisible" and simulations.step_start(history) == len(history) - 1:
            plan = env.example_plan if is_question else simulations.plan_in(advice.thought)
            return jaxplan.Turn(simulations.query(plan))
        return jaxplan.Turn(turns.plain_turn(advice.thought, advice.action))

    episode = played(expert, lambda: env, env.tasks("valid")[0])
    assert episode.success
    expected = [] if mode == "invisible" else ["open" if is_question else "won"]
    assert forecasts(episode) == [expected] * len(episode.steps)
    assert all(images.urls(call.result) for call in episode.steps[0].simulations if is_question)


def test_a_forced_episode_replays_without_the_actions_that_were_turned_away(tmp_path, capsys):
    texts = ["Action: down", *["[Simulation] up", "Action: right"] * 2]
    file = write_rows(tmp_path / "e.jsonl", [played(saying(*texts), lent(mode="forced")).to_json()])
    assert main(["replay", "--env", "tests.lakes:Pond", str(file)]) == 0
    assert json.loads(capsys.readouterr().out)["rewards"] == [0, 1]


def test_a_player_gets_each_picture_as_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.input", lambda _: "quit")
    assert main(["play", "--env", "sokoban-image"]) == 0
    assert "The board:\n[jaxplan-view-1.png]" in capsys.readouterr().out
    assert (tmp_path / "jaxplan-view-1.png").read_bytes().startswith(b"\x89PNG")
