import dataclasses
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.envs.alfworld import households
from jaxplan.envs.alfworld.env import Households
from jaxplan.envs.alfworld.game import kind
from jaxplan.envs.alfworld.memory import NAMES
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate


def follow(env, limit=60):
    expert, steps = env.expert(), []
    while len(steps) < limit and not (steps and steps[-1][1].success):
        advice = expert.advise()
        steps.append((advice, env.step(advice.action)))
    return steps


def test_it_wins_with_no_invalid_action_even_where_receptacles_share_a_spot():
    env, examined = Households(), 0
    for task in env.tasks("train")[:400]:
        env.reset(task)
        steps = follow(env, limit=40)
        assert steps[-1][1].success
        assert all(outcome.valid for _, outcome in steps)
        assert not any(NAMES.search(advice.cue + advice.remedy) for advice, _ in steps)
        examined += any(advice.action.startswith("examine") for advice, _ in steps)
    assert examined > 0


def test_a_practice_task_is_always_the_same_winnable_game():
    env = Households()
    openings = {task: env.reset(task) for task in env.practice_tasks(300)}
    for task, opening in openings.items():
        assert env.reset(task) == opening
        steps = follow(env, limit=40)
        assert steps[-1][1].success
        assert all(outcome.valid for _, outcome in steps)
    assert len(set(openings.values())) > 290


@given(st.integers(0, 2999), st.integers(0, 60), st.integers(0, 99))
def test_it_recovers_from_any_state(index, random_steps, seed):
    env, rng = Households(), random.Random(seed)
    env.reset(f"train/household-{index}")
    for _ in range(random_steps):
        actions = env.admissible_actions()
        if env.step(rng.choice([a for a in actions if not a.startswith("go")] * 3 + actions)).done:
            return
    advice = env.expert().advise()
    assert {advice.action, *advice.alternatives} <= set(env.admissible_actions())
    assert follow(env)[-1][1].success


@pytest.mark.parametrize("index", range(30))
def test_it_searches_the_same_way_wherever_the_object_is_hidden(index, monkeypatch):
    env, task = Households(), f"valid_seen/household-{index}"
    game = households.game(task)
    env.reset(task)
    real = follow(env)
    without = {
        receptacle: tuple(name for name in names if kind(name) != game.goal.item)
        for receptacle, names in game.contents.items()
    }
    monkeypatch.setattr(households, "game", lambda _: dataclasses.replace(game, contents=without))
    env.reset(task)
    for (advice, seen), (blind_advice, blind_seen) in zip(real, follow(env), strict=False):
        assert advice == blind_advice
        if seen != blind_seen:
            assert game.goal.item in seen.observation
            break
    else:
        pytest.fail("The object was never seen.")


def test_slips_are_shown_but_not_scored():
    scripts = [DemonstrationSpec(task, slip_rate=0.3) for task in Households().tasks("valid_seen")]
    won = demonstrate(Households, scripts)
    assert won == demonstrate(Households, scripts)
    failed = [
        turn
        for chat in won.values()
        for turn, answer in zip(chat.messages[3::2], chat.messages[4::2], strict=False)
        if "Nothing happens" in answer.content
    ]
    assert len(won) == len(scripts)
    assert len(failed) > 50
    assert all(turn.unscored == ((0, len(turn.content)),) for turn in failed)


def test_a_critique_names_the_mistake():
    env = Households()
    env.reset("train/household-0")
    assert env.expert().critique("go to castle 1") == "This room has no castle 1."
    assert env.expert().critique("take crown 1 from desk 1") == "The task does not need crown 1."
