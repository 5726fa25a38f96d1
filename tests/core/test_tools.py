"""Calls, notes and manuals as text."""

import json

import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core import tools
from jaxplan.core.errors import InputError
from jaxplan.core.tool_notes import AFTERWARDS, FIRST, Note, notes_in, with_notes
from jaxplan.core.tools import Call, Tool
from jaxplan.knowledge.manual import Edit, Manual
from jaxplan.knowledge.similarity import rouge_l

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "title": "City"}, "unit": {"enum": ["C", "F"]}},
    "required": ["city"],
}
MANUAL = Manual.of([Tool("weather", "Weather.", SCHEMA), Tool("weather_map", "A map.", {})])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize(
    "turn",
    [
        'Action: f {"b": 2, "a": "x"}',
        'Thought: Hm.\nAction: f({"a": "x", "b": 2})\nThat should do.',
        'Action: `f` {\n  "a": "x",\n  "b": 2\n}',
        'Action: f\n```json\n{"a": "x", "b": 2}\n```',
        'Action: f\nAction Input: {"a": "x", "b": 2}',
    ],
)
def test_a_call_has_one_spelling(turn):
    assert tools.action_in(turn) == 'f {"a": "x", "b": 2}'


@pytest.mark.parametrize(
    "arguments",
    ["{'a': 1}", '{"a": 1 + 1}', '{"a": NaN}', "[1]", '{"a": "\\ud800"}', '{"a": ' * 5000, "a=1"],
    ids=range(7),
)
def test_only_a_json_object_is_taken_for_arguments(arguments):
    assert Call.parse(f"f {arguments}") is None


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_a_call_is_read_back(arguments):
    assert Call.parse(str(Call("a.b-c", arguments))) == Call("a.b-c", arguments)


@given(st.text(alphabet='f ({["\\:,1}])\n', max_size=12))
def test_any_action_parses_to_a_spelling_that_stays(text):
    if (action := tools.action_in(f"Action: {text}")) is not None:
        assert tools.action_in(f"Action: {action}") == action


def test_a_tool_is_shown_with_all_that_its_schema_says():
    shown = str(MANUAL.tools["weather"])
    assert shown == '- weather(city: string, unit?: {"enum": ["C", "F"]})\n  Weather.'


@given(st.text(), st.text())
def test_redescribing_an_instruction_equals_writing_it_anew(old, new):
    before = MANUAL.edited(Edit({"weather": old}))
    shown = tools.redescribed(tools.instruction(before.tools.values()), {"weather": new}, "")
    assert shown == tools.instruction(before.edited(Edit({"weather": new})).tools.values())
    assert tools.listed_in(shown) == ["weather", "weather_map"]


def test_a_note_replaces_the_one_on_its_topic_and_keeps_other_text():
    notes = [Note("f", AFTERWARDS, "save"), Note("f", "day", "5.00"), Note("f", FIRST, "b")]
    text = with_notes("Does it. f needs a first.", notes)
    assert text == 'Does it. f needs b first. f takes day like "5.00". f needs save afterwards.'
    assert notes_in(text) == notes[::-1]


def test_a_manual_is_stored_and_its_diff_shows_the_sentences_that_changed(tmp_path):
    new = MANUAL.edited(Edit({"weather": "Weather. Takes a code."}, "Look the code up."))
    new.save(epath.Path(tmp_path / "knowledge/manual.json"))
    assert Manual.load(epath.Path(tmp_path)) == new
    changed = [line for line in new.diff(MANUAL).splitlines()[2:] if line[0] in "+-"]
    assert changed == ["+Look the code up.", "+Takes a code."]


def test_a_manual_with_a_tool_that_has_no_schema_is_refused_by_name(tmp_path):
    stored = {"version": 1, "workflow": "", "descriptions": {"odd": "x"}, "parameters": {}}
    (tmp_path / "manual.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="odd needs"):
        Manual.load(epath.Path(tmp_path))


def test_a_tools_notes_have_only_the_workflows_sentences_about_it():
    manual = MANUAL.edited(Edit(workflow="Call weather last. Call weather_map first."))
    assert manual.notes_on("weather") == "Weather. Call weather last."


def test_rouge_l_by_hand():
    # "book a for monday" is common to texts of 5 and 6 words.
    assert rouge_l("Book a room for Monday.", "book a desk for next monday") == 8 / 11


def test_the_example_holds_calls_that_parse_and_adds_no_tool():
    shown = tools.instruction(MANUAL.tools.values(), example=True)
    written = [line for line in shown.splitlines() if line.startswith("Action:")]
    calls = [Call.parse(tools.action_in(line)) for line in written]
    assert [call.name for call in calls] == ["finish", "weather", "finish"]
    assert tools.listed_in(shown) == list(MANUAL.tools)


def test_the_notes_on_a_tool_come_once_each_in_the_order_of_use():
    described = 'Weather. weather takes city like "OSL". weather needs b first.'
    workflow = "weather needs b first. weather needs a first. weather_map needs c first."
    assert MANUAL.edited(Edit({"weather": described}, workflow)).notes_on("weather") == (
        'Weather. weather needs b first. weather needs a first. weather takes city like "OSL".'
    )
