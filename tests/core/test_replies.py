import dataclasses

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jaxplan.core import markup, replies, simulations, tools, turns
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import ToolCall
from jaxplan.envs import environment_maker

seeded = settings(derandomize=True, max_examples=300, deadline=None)

ONE_LINE = [
    "go to shelf 2",
    "put mug 1 in/on desk 1",
    "SELECT * FROM t WHERE a * b > 2",
    "SELECT COUNT(*) FROM `orders` WHERE note = 'User: me'",
    "a_b_c",
    "search[**]",
    "click[< Prev]",
    "search[men's pan]",
    "Search[Human: Fall Flat]",
    "Finish[Observation: A Film]",
    'say {"text": "Action: none. Observation: none", "action": 1}',
    "-5",
    "rm -rf *.tmp",
]
SEVERAL_LINES = [
    "sql SELECT COUNT(*)\nFROM orders\nWHERE city='Paris' AND deleted=0",
    "select name\nfrom users\norder by name",
    "SELECT\n  a,\n  B\n\nFrom t;",
    "INSERT INTO t VALUES ('one.\n\nUser: two')",
    'save {\n  "user": "Ann.",\n  "action": "keep"\n}',
    "python\nimport os\n# Where are we?\nclass User:\n    x = 1\n\n    y = 2\nprint(os.getcwd())",
    "write\n  user: root\n  action: restart",
    "cat a.txt |\nsort",
    "pip install rich\npython main.py",
    "import os\nresult: int = 1\nprint(f'I will list the files', os.listdir())  # all the files",
]
LABELS = [
    *("Action: {}", "Action:{}", "action: {}", "ACTION: {}", "Action 3: {}", "Action : {}"),
    *("Action\uff1a{}", "**Action:** {}", "**Action**: {}", "__Action:__ {}", "*Action*: {}"),
    *("### Action: {}", "- Action: {}", "2. **Action:** {}", "> Action: {}", "`Action:` {}"),
    *("Action:\n{}", "Action:\n\n{}", "## Action\n{}", "**Action**\n{}", "**Action:**\n{}"),
    *("Next action: {}", "Action:\n```\n{}\n```", "Action: ```text\n{}\n```", "[Action]: {}"),
    *("```\nAction: {}\n```", "<action>{}</action>", "* **action:** {}"),
]
WRAPPED = [
    *("Action: `{}`", "Action: **{}**", 'Action: "{}"', "Action: \u201c{}\u201d", "Action:\n- {}"),
    *("**Action: {}**", "`Action: {}`", "**Action:** **`{}`**.", "Action: ```{}```"),
]
THINKING = [
    "",
    "<think>\nAction: wait\nObservation: it's \"dark\n</think>\n\n",
    "Perhaps.\nAction: wait\nHuman: no\n</think>\n",
    "<thinking>Action: wait</thinking>",
    "<think></think>",
]
THOUGHTS = [
    "",
    "Thought: The last Observation: told me what the User: wants.\n",
    "**Thought:**\nIt's time for action: now.\n\n",
    "[Knowledge]<knowledge>Write Action: x</knowledge>\n",
    "Action: wait\n[Reflection]<reflection>The Observation: says no</reflection>\n",
]
CHATTER = [
    "",
    "\n",
    "\nI hope that works.",
    "\n\nLet me know (soon)",
    "\nThis should do it",
    "\n---",
    "\n- if higher -> 75\n- if lower -> 25",
    "\n1. If x > 5, stop",
    "\nreason: (1+99)/2 = 50",
    "\n*waits for input/output*",
    "\n    Explanation: it is x/2",
    "\nfrom there I can go on",
    "\n\nIf that fails I will use Action: 75.",
    "\nNext action: depends on the answer",
]
RUN_ONS = [
    "",
    "\nObservation: a zebra\nAction: ride zebra",
    "\n\n**Observation 4:** a zebra",
    "\n### Observation\na zebra",
    "\n- observation\uff1aa zebra",
    "\nHuman: a zebra",
    "\n**User:** a zebra\nAssistant: Action: ride zebra",
    "\n<tool_response>a zebra</tool_response>",
    "\nResult: a zebra\nThought: Good.\nAction: ride zebra",
    "\n**Environment:** a zebra\nAction: ride zebra",
    "\n### Instruction:\na zebra\n### Response:\nAction: ride zebra",
    "<|endoftext|>A zebra",
    "</s>[INST] a zebra [/INST] Action: ride zebra",
]


def any_of(*lists):
    return st.sampled_from([each for some in lists for each in some])


@seeded
@given(
    any_of(THINKING),
    any_of(THOUGHTS),
    any_of(LABELS, WRAPPED),
    any_of(ONE_LINE),
    any_of(CHATTER),
    any_of(RUN_ONS),
    any_of(["\n", "\r\n"]),
)
def test_an_action_comes_back_from_any_decoration(
    thinking, thought, label, action, chatter, run_on, newline
):
    reply = f"{thinking}{thought}{label.format(action)}{chatter}{run_on}".replace("\n", newline)
    assert turns.last_action(reply) == turns.whole_action(reply) == action
    said = replies.parse_turn(reply)
    assert "zebra" not in said.text
    assert ("wait" in said.reasoning) == ("wait" in thinking)
    assert replies.parse_turn(str(said)) == said


@seeded
@given(any_of(THINKING), any_of(LABELS), any_of(SEVERAL_LINES), any_of(CHATTER), any_of(RUN_ONS))
def test_an_action_of_several_lines_stays_whole(thinking, label, action, chatter, run_on):
    reply = f"{thinking}Thought: So.\n{label.format(action)}{chatter}{run_on}"
    assert turns.whole_action(reply) == action
    assert turns.last_action(reply) == action.partition("\n")[0]


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Thought: I go. Action: look", "look"),
        ("Action: 50\nmore", "50"),
        ("Action: 50\n(it is the middle)", "50"),
        ("Action: 50\nThought: then x=25", "50"),
        ("Action: 50\n[Simulation] 25; 12", "50"),
        ("Action: 50\n\nx = 25", "50"),
        ("Action: 50\nthe range is 1-99; so 50", "50"),
        ("Action: 50\n  Let me know", "50"),
        ("Action: 50\n[end of turn]", "50"),
        ("Action: 50\nlow=1, high=99", "50"),
        ("Action: go north\nif blocked, x = 3", "go north"),
        ("Action: fight with sword\nWhere is he", "fight with sword"),
        ("Action: `50` (the middle)", "50"),
        ('Action: "my tool" --help', '"my tool" --help'),
        ("Action: search Live Action: films", "search Live Action: films"),
        ("Action: Action: look", "look"),
        ("Action: wait\n[Reflection]<reflection>No.</reflection>So my Action: look", "look"),
        ("Action: wait\nNo, that is wrong.\nAction: look", "look"),
        ("<answer>Action: look</answer>", "look"),
        ('{"Thought": "Hm.", "Action": "say \\"hi\\""}', 'say "hi"'),
        ("Action: SELECT 名前\nFROM 注文\nOn second thought", "SELECT 名前\nFROM 注文"),
        ("Action: SELECT a FROM t\nFrom this I learn a lot.", "SELECT a FROM t"),
        ("Action: look Human: Observation: a zebra", "look"),
        ("Action: look Observation: a zebra", "look"),
        ("Action: `a` + `b`", "`a` + `b`"),
        ('Action: "red" or "blue"', '"red" or "blue"'),
        ("Action: __init__", "__init__"),
        ("Action: *", "*"),
        ('Action: search[12" pan]\nUser: a 12" zebra', 'search[12" pan]'),
        ("Action: BEGIN TRANSACTION: x", "BEGIN TRANSACTION: x"),
        ("Action: sql\n```sql\nSELECT 1\n\nDone.\n```\nOK?", "sql SELECT 1\n\nDone."),
        ("Action:\n```\nHost a\nUser: b\n```", "Host a\nUser: b"),
        ("### Action\n```\nAction: look\n```", "look"),
        ("```\nAction: a\n```\nHuman: b\n```\nAction: c\n```", "a"),
        ('{\n  "thought": "Hm.",\n  "action": "look",\n  "sure": true\n}', "look"),
        ('Action: say {"text": "</think>"}', 'say {"text": "</think>"}'),
        ("Thought: no <think> tags.\nAction: look", "look"),
        ("Sure.\n<think>\nObservation: x\n</think>\nAction: look", "look"),
        ("<think>\nAction: look", None),
        ("Action:\n\nThought: none", None),
        ("ActionPath: Start->look", None),
        ("Thought: Hm.\nObservation: a zebra\nAction: ride zebra", None),
    ],
)
def test_where_an_action_starts_and_ends(reply, action):
    assert turns.whole_action(reply) == action


def test_a_remark_after_a_quoted_action_is_left_out():
    assert turns.last_action("Action: `look` (to see the room)") == "look"


@pytest.mark.parametrize("rest", ["\n**", "\n\n### ", "\nHuman: ", " Human: ", "\n---\n- **"])
def test_what_a_stop_string_leaves_of_a_label_is_cut(rest):
    assert replies.parse_turn(f"Assistant: Action: look{rest}").text == "Action: look"


@pytest.mark.parametrize("action", [*SEVERAL_LINES, "cd a\nls", "write\nDear Ann,\n\nHello."])
def test_a_turn_that_we_write_is_read_back(action):
    assert turns.whole_action(turns.plain_turn("So.", action)) == action


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("a STOP b", "a "),
        ("\n<think>a STOP b", "\n<think>a STOP b"),
        ("<think>STOP</think> a STOP b", "<think>STOP</think> a "),
        ("STOP</think> a STOP b", "STOP</think> a "),
        ("a STOP <think>b</think>", "a "),
    ],
)
def test_a_stop_string_counts_only_after_the_thinking(reply, kept):
    assert Sampling(stop=("STOP",)).until_stop(reply) == kept


def test_a_continued_turn_has_all_its_thinking_first():
    start = replies.ParsedReply("[Simulation]", "one")
    for rest in (" up", "<think>two</think>\n\nup", "two</think>\n[Simulation] up\nHuman: no"):
        thinking = "one\n\ntwo" if "two" in rest else "one"
        assert replies.continued(start, rest) == replies.ParsedReply("[Simulation] up", thinking)


PIECES = [
    *("Action:", "action:", "Observation:", "User:", "Thought:", "Assistant:", "x", "{", "}"),
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<knowledge>", "</reflection>", "a["),
    *("\n", " ", "```", "`", "**", '"', "'", "\\", "(", ")", "]", "#", "- ", "1. ", "_", "\ud800"),
]
SOUP = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@seeded
@given(st.lists(st.tuples(st.sampled_from(["a", "b.c"]), st.text() | SOUP), min_size=1, max_size=3))
def test_tool_calls_are_read_back_and_the_first_is_the_action(given_calls):
    calls = tuple(ToolCall(name, {"q": text.replace("\ud800", "")}) for name, text in given_calls)
    reply = markup.with_calls("<think><tool_call>{}</think>I will ask.", calls)
    assert replies.parse_turn(f"{reply}\nObservation: 3").tool_calls == calls
    assert tools.Call.parse(tools.action_in(reply)) == tools.Call(calls[0].name, calls[0].arguments)


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>',
        '<tool_call>\n{"name": "f", "parameters": {"a": 1}}',
        '<tool_call>{"name": "g"}</tool_call>[Reflection]<reflection>No.</reflection>'
        'Action: f {"a": 1}',
        'Action:\n```json\n{"action": "f", "action_input": {"a": 1}}\n```',
        '**Action:** `f`\n**Action Input:** `{"a": 1}`',
        '**Action: f {"a": 1}**',
    ],
)
def test_a_call_in_any_form_is_the_action(reply):
    assert tools.action_in(reply) == 'f {"a": 1}'


@seeded
@given(SOUP | st.text())
def test_any_text_is_parsed_and_a_second_pass_changes_nothing(text):
    said = replies.parse_turn(text)
    assume("</think>" not in said.text)  # Without the first, a second one would end the thinking.
    assert replies.parse_turn(said.text) == dataclasses.replace(said, reasoning="")
    for parse in (turns.last_action, turns.whole_action, tools.action_in):
        assert parse(said.text) == parse(text)
    assert len(replies.plain_answer(text)) <= len(text)
    assert all(label == "X" for label, _ in replies.fields(text, "x"))


@pytest.mark.parametrize(
    "piece", ["\n ", "*", "a(", "{", ' "\\', " 'a", '<tool_call>\\"', "<knowledge>", "Action:```\n"]
)
def test_a_long_and_hostile_reply_still_gives_its_action(piece):
    """A pattern that is quadratic in any of these would stall here."""
    hostile = f"Action: {piece * (60_000 // len(piece))}"
    assert turns.whole_action(f"Action: look\nThought: {hostile.replace('Action', 'x')}") == "look"
    assert tools.action_in(f"{hostile}</knowledge>\nAction: look") == "look {}"
    assert simulations.queries(f"Simulate: up; {hostile}")[0][0] == "up"
    assert replies.fields(f"{hostile}\nNEW: x", "NEW") == [("NEW", "x")]


@pytest.mark.parametrize(
    "reply",
    [
        "NEW: Look first.",
        "<think>\nNEW: Guess.\n</think>\n**NEW:** Look first.",
        "Here it is.\n\n**New**: \u201cLook first.\u201d\n\nI hope it helps.",
        "```\nNEW\uff1a Look **first**.\n```",
        "### New\n- Look first.",
        "1. `NEW: Look first.`",
        "**NEW: Look first.**\nUser: Thanks.\nNEW: Guess.",
        "*NEW:* Look first.",
    ],
)
def test_a_teachers_field_loses_its_thinking_and_decoration(reply):
    ((label, text),) = replies.fields(reply, "NEW")
    assert (label, replies.first_line(text)) == ("NEW", "Look first.")


def test_a_teachers_prose_keeps_its_own_stars_and_ticks():
    text = "Use `SELECT *`, then 2 ** 3 and a_b_c."
    assert replies.plain_answer(f'Hm.</think>\n```\n"{text}"\n```') == text


@pytest.mark.parametrize("name", ["households", "webshop-generated", "frozenlake"])
def test_an_environment_of_one_line_actions_takes_no_second_line(name):
    reply = "<think>Action: up</think>\n**Action:**\n`Left`\n  x = 1\nUser: Action: down"
    assert environment_maker(name)().parse_action(reply) == "left"
