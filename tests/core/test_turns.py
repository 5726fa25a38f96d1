import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core import simulations, turns
from jaxplan.core.records import Message


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Thought: hm\nAction: go north \nmore", "go north"),
        ("Action: a\n[Reflection]<reflection>no</reflection>\nAction: b", "b"),
        ("Action: a[Reflection]<reflection>Action: b is cut off", "a"),
        ("[Knowledge]<knowledge>Write Action: x</knowledge>\nThought: so", None),
        ("Thought: only", None),
        ("Action:\nlook", "look"),
    ],
)
def test_last_action(text, action):
    assert turns.last_action(text) == action


PARTS = [*turns.SITUATION_TOKENS, "Action:", "Observation:", "\n", " ", "x", "["]


@given(st.lists(st.sampled_from(PARTS)))
def test_an_action_is_one_line_with_no_marker(parts):
    action = turns.last_action("".join(parts)) or "none"
    cleaned = turns.without_markers("".join(parts))
    assert action == action.strip()
    assert turns.OBSERVATION not in cleaned
    assert not any(bad in action + cleaned for bad in (*turns.SITUATION_TOKENS, "\n"))


@pytest.mark.parametrize(
    ("before", "instruction"),
    [
        ([], ""),
        ([("system", "Go.")], "Go."),
        ([("user", "Go."), ("assistant", "Ok.")], "Go."),
        ([("system", "Be kind."), ("user", "Go."), ("assistant", "OK")], "Be kind.\n\nGo."),
        ([("system", "Go."), ("assistant", "Hello!")], "Go."),
    ],
)
def test_the_task_is_found_after_any_opening(before, instruction):
    episode = [("user", "task"), ("assistant", "OK, then.\nAction: a"), ("tool", "seen")]
    for length in (1, 3):
        messages = [Message(*turn) for turn in [*before, *episode[:length]]]
        assert turns.task_start(messages) == len(before)
        assert (turns.instruction_of(messages), turns.task_of(messages)) == (instruction, "task")


def test_a_made_up_prediction_is_cut_from_a_decorated_query():
    text = "**Simulation 1:** `up`; `left`\n**Prediction:** a win"
    assert simulations.queries(text) == [("up", "left")]
    assert simulations.before_prediction(text) == "**Simulation 1:** `up`; `left`"
