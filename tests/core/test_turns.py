import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core import turns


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
