"""One conversation with tools reads the same, whichever library's layout and file it is in."""

import csv
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message, ToolCall
from jaxplan.core.rows import Cells
from jaxplan.data.layouts import parse_example
from jaxplan.data.readers import read_examples
from tests.helpers import chat

TEXT = st.text('ab {["\n好', min_size=1, max_size=6)
MAYBE_TEXT = st.just("") | TEXT
NAMES = st.sampled_from(["find", "book"])
ARGUMENTS = st.dictionaries(TEXT, st.none() | st.integers() | TEXT | st.lists(TEXT), max_size=2)
ASKED = {"role": "user", "content": "a"}


def schema(name, *parameters):
    properties = {parameter: {"type": "string"} for parameter in parameters}
    function = {"name": name, "parameters": {"type": "object", "properties": properties}}
    return {"type": "function", "function": function}


@st.composite
def conversations(draw):
    messages = [Message("system", text) for text in draw(st.lists(TEXT, max_size=1))]
    for _ in range(draw(st.integers(1, 2))):
        messages.append(Message("user", draw(TEXT)))
        for _ in range(draw(st.integers(0, 2))):
            calls = draw(st.lists(st.builds(ToolCall, NAMES, ARGUMENTS), min_size=1, max_size=2))
            text, thought = draw(MAYBE_TEXT).strip(), draw(MAYBE_TEXT)
            said = Message("assistant", text, reasoning=thought, tool_calls=tuple(calls))
            messages.append(said if draw(st.booleans()) else said.unlearned())
            messages += [Message("tool", draw(TEXT)) for _ in calls]
        messages.append(Message("assistant", draw(TEXT), reasoning=draw(MAYBE_TEXT)))
    tools = (schema(name, "z", "a") for name in draw(st.lists(NAMES, max_size=2)))
    return Conversation(tuple(messages), tools=tuple(tools))


def bare(call):
    return {"name": call.name, "arguments": call.arguments}


def openai(talk):
    def turn(m):
        calls = [
            {"type": "function", "function": bare(c) | {"arguments": json.dumps(c.arguments)}}
            for c in m.tool_calls
        ]
        role = "developer" if m.role == "system" else m.role
        said = {"role": role, "content": m.content or None, "tool_calls": calls or None}
        return said | {"reasoning": m.reasoning, "weight": int(m.is_learned)}

    return {"messages": list(map(turn, talk.messages)), "tools": list(talk.tools)}


def sharegpt(talk):
    def turn(m):
        names = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}
        said = {"from": names[m.role], "value": m.content}
        if calls := list(map(bare, m.tool_calls)):
            text = json.dumps(calls if calls[1:] else calls[0])
            value = f"{m.content}<tool_call>{text}</tool_call>" if m.content else text
            said = {"from": "function_call", "value": value}
        return said | {"thinking": m.reasoning, "train": m.is_learned}

    tools = json.dumps([tool["function"] for tool in talk.tools])
    return {"conversations": list(map(turn, talk.messages)), "tools": tools}


def swift(talk):
    turns = []
    for m in talk.messages:
        role, mark = m.role.replace("tool", "tool_response"), {"loss": m.is_learned}
        if m.content or m.reasoning:
            turns.append({"role": role, "content": m.content, "reasoning_content": m.reasoning})
        for call in m.tool_calls:
            turns.append({"role": "tool_call", "content": json.dumps(bare(call))} | mark)
    return {"messages": turns, "tools": json.dumps(talk.tools)}


def anthropic(talk):
    row = {"messages": []}
    for m in talk.messages:
        parts = [{"type": "text", "text": m.content}]
        if m.role == "system":
            row["system"] = parts
        elif m.role == "tool":
            if row["messages"][-1]["role"] != "user":
                row["messages"].append({"role": "user", "content": []})
            row["messages"][-1]["content"].append({"type": "tool_result", "content": parts})
        else:
            parts += [{"type": "thinking", "thinking": m.reasoning}] * bool(m.reasoning)
            parts += [
                {"type": "tool_use", "name": c.name, "input": c.arguments} for c in m.tool_calls
            ]
            row["messages"].append({"role": m.role, "content": parts, "train": m.is_learned})
    functions = [tool["function"] for tool in talk.tools]
    return row | {
        "tools": [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]
    }


def llama_factory(talk):
    def turn(m):
        parts = [("reasoning", m.reasoning), ("text", m.content)]
        parts += [("tool_call", json.dumps(bare(call))) for call in m.tool_calls]
        content = [{"type": kind, "value": value} for kind, value in parts if value]
        return {"role": m.role, "content": content, "loss_weight": float(m.is_learned)}

    return {"messages": list(map(turn, talk.messages)), "tools": json.dumps(talk.tools)}


LAYOUTS = [Conversation.to_json, openai, sharegpt, swift, anthropic, llama_factory]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(conversations())
def test_a_conversation_reads_the_same_in_every_layout(talk):
    for layout in LAYOUTS:
        read = parse_example(json.loads(json.dumps(layout(talk))), layout.__name__)
        assert read == talk, layout.__name__
        assert json.dumps(read.to_json()) == json.dumps(talk.to_json())  # Keys keep their order.


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "a", "user", "[", "{}"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "name", "role", "content"]), inner)
    ),
    max_leaves=4,
)
KEYS = ["role", "content", "tool_calls", "reasoning", "train_detail", "unscored", "name", "label"]
KEYS += ["tools", "system", "history", "input", "output", "messages", "traj", "steps", "mask"]
KEYS += ["chosen", "rejected", "rejected_response", "preferred_output"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), JSON, max_size=3))
def test_any_value_is_read_or_refused_and_never_crashes(odd):
    said = {"role": "assistant", "content": "b"}
    rows = [{"messages": [ASKED, said | odd]}, {"messages": [ASKED, said]} | odd, odd]
    rows += [
        {"prompt": "a", key: "b", "rejected": "c" * (key == "chosen")} | odd
        for key in ("chosen", "output")
    ]
    for row in rows:
        try:
            record = parse_example(row, "here")
        except InputError:
            continue
        assert parse_example(record.to_json(), "again") == record


def lamp(arguments):
    call = Message("assistant", "", tool_calls=(ToolCall("lamp", arguments, "c1"),))
    result = Message("tool", "on", tool_call_id="c1", name="lamp")
    return Conversation((*chat("a"), call, result), tools=(schema("lamp", *arguments),))


def test_parquets_nulls_are_absent_keys_even_inside_arguments_and_schemas(tmp_path):
    talks = [lamp({"room": "hall"}), lamp({"floor": 2}), lamp({})]
    table = pyarrow.Table.from_pylist([talk.to_json() for talk in talks])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read_examples(tmp_path / "a.parquet") == talks


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_a_spreadsheets_cells_mean_what_json_does(tmp_path, spell):
    talk = lamp({"room": None})
    rows = [
        {key: spell(value) for key, value in talk.to_json().items()} | {"label": "TRUE"},
        {"prompt": "a", "completion": "bad", "label": "False"},
        {"prompt": "a", "completion": '{"role": "admin"}', "tools": "[]"},
        {"prompt": spell([ASKED]), "completion": "0", "label": "1"},
    ]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["messages", "tools", "prompt", "completion", "label"])
        writer.writeheader()
        writer.writerows(rows)
    others = [Conversation(chat("a", answer)) for answer in ('{"role": "admin"}', "0")]
    assert read_examples(tmp_path / "a.csv") == [talk, *others]


def test_a_cell_that_numpy_printed_is_read_and_one_that_is_cut_off_is_no_answer():
    talk = Conversation(chat("a}\n {", "b"))
    cell = str(np.array(talk.to_json()["messages"]))
    assert parse_example(Cells(messages=cell), "") == talk
    with pytest.raises(InputError, match='"completion" holds turns that are cut off'):
        parse_example(Cells(prompt="a", completion=cell[:-5]), "")


def test_the_old_function_call():
    call = {"name": "lamp", "arguments": '{"room": "hall"}'}
    turns = [
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "lamp", "content": {"on": True}},
    ]
    row = {"messages": [ASKED, *turns], "functions": [schema("lamp")["function"]]}
    said = Message("assistant", "", tool_calls=(ToolCall("lamp", {"room": "hall"}),))
    messages = (*chat("a"), said, Message("tool", '{"on": true}', name="lamp"))
    assert parse_example(row, "") == Conversation(messages, tools=(schema("lamp"),))


def test_anthropics_ids_are_kept_and_a_result_comes_before_the_users_words():
    use = {"type": "tool_use", "id": "t1", "name": "lamp", "input": {}}
    back = [{"type": "tool_result", "tool_use_id": "t1", "content": "on"}, {"text": "Thanks"}]
    turns = [ASKED, {"role": "assistant", "content": [use]}, {"role": "user", "content": back}]
    assert parse_example({"messages": turns}, "").messages[1:] == (
        Message("assistant", "", tool_calls=(ToolCall("lamp", {}, "t1"),)),
        Message("tool", "on", tool_call_id="t1"),
        Message("user", "Thanks"),
    )


def test_an_inline_thought_stays_and_an_observation_of_a_plain_action_is_the_users():
    turns = [("gpt", "<think>Hm.</think>go"), ("observation", "seen")]
    turns += [("function_call", '<think>So.</think>\n{"name": "lamp", "arguments": ""}')]
    row = {"conversations": [ASKED, *({"from": role, "value": text} for role, text in turns)]}
    assert parse_example(row, "").messages == (
        *chat("a", "<think>Hm.</think>go", "seen"),
        Message("assistant", "<think>So.</think>", tool_calls=(ToolCall("lamp"),)),
    )


def test_openais_pair_has_its_tools_and_calls():
    talk = lamp({"room": "hall"})
    row = {
        "input": {"messages": [ASKED], "tools": list(talk.tools)},
        "preferred_output": [talk.messages[1].to_json()],
        "non_preferred_output": [{"role": "assistant", "content": "No."}],
    }
    pair = parse_example(row, "")
    assert (pair.prompt + pair.chosen, pair.tools) == (talk.messages[:2], talk.tools)


def test_reasoning_beside_an_answer_is_the_answers():
    read = parse_example({"question": "a", "reasoning": "Hm.", "answer": 4}, "")
    assert read.messages[1] == Message("assistant", "4", reasoning="Hm.")


@pytest.mark.parametrize(
    ("turn", "fields", "cause"),
    [
        ({"tool_calls": [{"name": "f", "arguments": '{"a": '}]}, {}, "turn 2 .* call of 'f'"),
        ({"tool_calls": [{"name": "f", "arguments": {"a": "\ud800"}}]}, {}, "turn 2 .* surrogate"),
        ({"tool_calls": [{"arguments": {}}]}, {}, 'with a "name"'),
        ({"role": "function_call"}, {}, 'with a "name"'),
        ({"role": "user", "tool_calls": [{"name": "f"}]}, {}, "only the assistant's"),
        ({"functions": [{"name": "f"}]}, {}, '"functions". Move'),
        ({}, {"tools": ["search"]}, '"tools" must list JSON schemas'),
        ({}, {"tools": [{"name": "f"}], "functions": [{"name": "g"}]}, "differ"),
    ],
)
def test_a_broken_call_or_schema_is_refused(turn, fields, cause):
    with pytest.raises(InputError, match=cause):
        parse_example(
            {"messages": [ASKED, {"role": "assistant", "content": "b"} | turn]} | fields, ""
        )


CALL, SAYS = {"name": "f", "arguments": {"x": 1}}, {"role": "assistant", "content": ""}
CALLING = Message("assistant", "", tool_calls=(ToolCall("f", {"x": 1}),))


@pytest.mark.parametrize(
    ("fields", "reply"),
    [
        ({"toolCalls": [CALL]}, CALLING),
        ({"tool_call": CALL}, CALLING),
        ({"refusal": "No."}, Message("assistant", "No.")),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, Message("assistant", "No.")),
        ({"content": "b", "thought": "Hm."}, Message("assistant", "b", reasoning="Hm.")),
        ({"content": "Hm. b", "thought": "Hm."}, Message("assistant", "Hm. b")),
        ({"content": "Hm.</think>b", "reasoning": "Hm."}, Message("assistant", "Hm.</think>b")),
    ],
)
def test_all_that_a_turn_says_is_kept_once(fields, reply):
    assert parse_example({"messages": [ASKED, SAYS | fields]}, "").messages[1] == reply


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"additional_kwargs": {"tool_calls": [CALL]}}, "additional_kwargs"),
        ({"tool_calls": [{"name": "f", "params": {"x": 1}}]}, "params"),
        ({"tool_calls": [{"function": {"name": "f", "kwargs": '{"x": 1}'}}]}, "kwargs"),
    ],
)
def test_a_call_or_its_arguments_under_an_unknown_key_are_not_dropped(fields, key):
    with pytest.raises(InputError, match=f'"{key}" would be lost'):
        parse_example({"messages": [ASKED, SAYS | fields]}, "")


def test_calls_beside_an_answer_are_the_answers_and_a_result_may_be_null():
    row = {"prompt": "a", "completion": "", "tool_calls": [CALL]}
    assert parse_example(row, "").messages[1] == CALLING
    turns = [ASKED, CALLING.to_json(), {"role": "tool", "content": None}]
    assert parse_example({"messages": turns}, "").messages[2] == Message("tool", "null")


@pytest.mark.parametrize(
    "setting", [{"reasoning": "on"}, {"thinking": False}, {"tools": 3}, {"revision": 2}]
)
def test_a_setting_or_a_count_is_no_text(setting):
    for row in ({"input": [ASKED], "output": "b"}, {"messages": [ASKED, SAYS | {"content": "b"}]}):
        assert parse_example(row | setting, "") == Conversation(chat("a", "b"))
