import dataclasses
import json

import pytest

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Episode, Message, Pair, Step, ToolCall, Turn
from jaxplan.data.layouts import parse_example
from jaxplan.data.layouts.episodes import chat_of
from jaxplan.data.readers import read_examples
from jaxplan.envs.alfworld.env import Households
from jaxplan.rollout.episodes import play_episodes
from tests.helpers import chat, write_rows

HEAD, GOOD, BAD = ("rules", "OK", "task"), ("go", "seen", "take"), ("wait",)


def roles(*texts, start=0):
    return [m.to_json() for m in chat(*[""] * start, *texts)[start:]]


def sharegpt(*texts, start=0):
    names = {"user": "human", "assistant": "gpt"}
    return [{"from": names[t["role"]], "value": t["content"]} for t in roles(*texts, start=start)]


@pytest.mark.parametrize(
    "row",
    [
        {"id": 7, "conversations": sharegpt("a", "b"), "reward": 1.0},
        {"conversations": roles("a", "b"), "messages": None},
        {"messages": [{"role": "User", "content": ["a"]}, {"role": "GPT", "content": "b", "x": 1}]},
        {
            "messages": [
                {"role": "human", "content": [{"type": "text", "text": t} for t in ("", "a")]},
                {"from": "Assistant", "value": "b", "loss": True},
            ]
        },
        {"messages": roles("a", "b"), "model": "llama", "chosen": True, "conversations": 3},
        {"prompt": "a", "completion": "b", "label": True},
        {"instruction": "a", "input": "", "output": "b"},
        {"INSTRUCTION": "a", "RESPONSE": "b", "system": "", "images": [], "tools": "[]"},
        {"instruction": "a", "output": "b", "prompt": "### a ### b", "text": "### a ### b"},
        {"query": "a", "response": "b", "history": [], "weight": float("nan")},
        {"question": "a", "answer": "b", "category": "c", "label": "sport", "labels": ["x"]},
        {"problem": "a", "solution": "b", "answer": "c"},
        {"prompt": "a", "question": "a", "answer": "b"},
        {"conversation": [{"human": "a", "assistant": "b"}]},
        {"traj": roles("a", "b"), "task_id": 3, "info": {"user": "c"}},
        {"messages": json.dumps(roles("a", "b")), "prompt": " A", "answer": "c"},
        {"messages": roles("a"), "response": "b"},
        {"input": roles("a"), "output": {"role": "bot", "content": "b"}},
        {"messages": [*roles("a"), {"role": "assistant", "content": None, "refusal": "b"}]},
        {
            "messages": [
                t | {"content": [{"type": "text", "value": t["content"]}]} for t in roles(*"ab")
            ]
        },
    ],
)
def test_layouts_of_a_conversation(row):
    assert parse_example(row, "here") == Conversation(chat("a", "b"))


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "a", "chosen": "b", "rejected": "c"},
        {"messages": roles("a"), "chosen": "b", "rejected": "c"},
        {"messages": roles("a", "b"), "chosen": roles("a", "b"), "rejected": roles("a", "c")},
        {"chosen": roles("a", "b"), "rejected": roles("a", "c")},
        {"instruction": "a", "input": "", "chosen": "b", "rejected": "c"},
        {"question": "a", "chosen": "b", "rejected": "c", "chosen_rating": 0},
        {"instruction": "a", "chosen_response": "b", "rejected_response": "c"},
        {"query": "a", "response": "b", "rejected_response": "c"},
        {"messages": roles("a", "b"), "rejected_response": "c"},
        {"messages": roles("a", "b"), "rejected_messages": roles("a", "c")},
        {"messages": roles("a", "b"), "chosen": "b", "rejected": "c", "prompt": "a"},
        {"chosen_messages": roles("a", "b"), "rejected_messages": roles("a", "c")},
        {"chosen": "\n\nHuman: a\n\nAssistant: b", "rejected": "\n\nHuman: a\n\nAssistant: c"},
        {
            "input": {"messages": roles("a"), "tools": [], "parallel_tool_calls": True},
            "preferred_output": roles("b", start=1),
            "non_preferred_output": roles("c", start=1),
        },
        {"prompt": "a", "chosen": roles("a", "b"), "rejected": roles("a", "c"), "messages": []},
        {
            "conversations": sharegpt("a"),
            "chosen": {"from": "gpt", "value": "b"},
            "rejected": {"from": "gpt", "value": "c"},
        },
    ],
)
def test_layouts_of_a_pair(row):
    assert parse_example(row, "here") == Pair(chat("a"), chat("", "b")[1:], chat("", "c")[1:])


@pytest.mark.parametrize(
    ("key", "cut"), [("prompt", 3), ("conversations", 2)], ids=["eto", "knowself"]
)
def test_the_papers_pairs_score_whole_trajectories_and_not_the_instruction(model, key, cut):
    chosen, rejected = (sharegpt(*HEAD, *side)[cut:] for side in (GOOD, BAD))
    pair = parse_example({key: sharegpt(*HEAD)[:cut], "chosen": chosen, "rejected": rejected}, "")
    assert pair.prompt + pair.chosen == chat(*HEAD, *GOOD)
    assert pair.prompt + pair.rejected == chat(*HEAD, *BAD)
    (scored,) = model.chat.scored(pair.prompt + pair.chosen, start=len(pair.prompt))
    assert model.chat.decode(scored.tokens[scored.weights > 0]) == "go<|end|>take<|end|>"


@pytest.mark.parametrize(
    "system",
    [
        {"system": "s"},
        {"system_prompt": "s", "system": ""},
        {"systemPrompt": "s"},
        {"system": [{"type": "text", "text": "s"}], "instructions": "s"},
        {"system_message": {"role": "system", "content": "s"}},
    ],
)
@pytest.mark.parametrize(
    "row",
    [
        {"messages": roles("a", "b")},
        {"messages": [{"role": "developer", "content": "s"}, *roles("a", "b")]},
        {"prompt": "a", "chosen": "b", "rejected": "c"},
        {"question": "a", "response": "b"},
        {"traj": "a\n> go"},
    ],
)
def test_a_system_turn_beside_the_others_is_kept(row, system):
    messages = parse_example(row | system, "").messages
    assert messages[:2] == (Message("system", "s"), Message("user", "a"))


def test_alpacas_system_and_history():
    row = {"system": "s", "history": [["a", "b"]], "instruction": "c", "output": "d"}
    assert parse_example(row, "").messages == (Message("system", "s"), *chat(*"abcd"))


@pytest.mark.parametrize(
    ("row", "asked"),
    [
        ({"instruction": "a", "context": "c", "input": "d", "output": "b"}, "a\n\nc\n\nd"),
        ({"question": "a", "context": "c", "answer": "b"}, "c\n\na"),
        ({"prompt": "a", "input": "c", "completion": "b"}, "a\n\nc"),
        ({"prompt": "Say c.", "input": "c", "completion": "b"}, "Say c."),
        ({"instruction": "Say c.", "input": "c", "output": "b"}, "Say c.\n\nc"),
        ({"prompt": "a", "context": "c", "chosen": "b", "rejected": "d"}, "c\n\na"),
    ],
)
def test_every_part_of_a_question_is_in_the_prompt(row, asked):
    assert parse_example(row, "").messages[:2] == chat(asked, "b")


def test_a_pairs_prompt_has_its_history_and_no_answer_is_taken_for_a_mark():
    row = {"history": [["a", "b"]], "instruction": "c", "chosen": "no", "rejected": "yes"}
    assert parse_example(row, "").messages == (*chat("a", "b", "c", "no"), chat("", "yes")[1])


def test_a_rejected_response_stands_for_all_that_follows_the_last_question():
    pair = parse_example({"messages": roles(*"abcd"), "rejected_response": "e"}, "")
    assert pair == Pair(chat(*"abc"), chat("", "d")[1:], chat("", "e")[1:])


def test_a_greeting_is_read_and_not_learned_and_a_last_question_is_kept():
    messages = parse_example({"messages": roles("Hello", "a", "b", "c", start=1)}, "").messages
    assert messages == (Message("assistant", "Hello", ((0, 5),)), *chat(*"abc"))


@pytest.mark.parametrize(
    "others", [{}, {"question": "a", "answer": "c"}, {"task": "t", "steps": 3}]
)
def test_messages_under_an_unusual_key_are_pointed_to_and_then_read(others):
    row = {"Dialog": roles("a", "b")} | others
    for field in (None, "dialogue"):
        with pytest.raises(InputError, match="give --field dialog"):
            parse_example(row, "", field)
    for field in ("dialog", "Dialog"):
        assert parse_example(row, "", field) == Conversation(chat("a", "b"))


def test_a_field_chooses_among_several_chats():
    sides = {"chosen": roles("a", "b"), "rejected": roles("a", "c"), "messages": roles("d", "e")}
    assert parse_example(sides, "", "chosen") == Conversation(chat("a", "b"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": None}, '"messages" is null'),
        ({"prompt": "a", "chosen": "b", "rejected": None}, '"rejected" is null'),
        ({"chosen": "b", "rejected": "c"}, 'no "prompt"'),
        ({"messages": roles("a", "b"), "conversations": roles("a", "c")}, "differ"),
        ({"messages": [{"role": "user", "from": "gpt", "content": "a"}]}, "differ"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "other than text"),
        ({"messages": roles("a", "b"), "images": ["1.jpg"]}, '"images", and .* text alone'),
        ({"instruction": "a", "output": "b", "audio": {"path": "c"}}, '"audio"'),
        ({"prompt": "a", "chosen": "b", "rejected": "c", "videos": ["d"]}, '"videos"'),
        ({"messages": [{"role": "user", "content": "a", "images": ["b"]}]}, '"images"'),
        ({"messages": roles("a", "b"), "chat_template_kwargs": {"x": 1}}, '"chat_template_kwargs"'),
        ({"messages": roles("a", "b"), "documents": [{"text": "c"}]}, '"documents"'),
        ({"messages": roles("a", "b"), "context": "c"}, '"context" is not in its turns'),
        ({"messages": roles("a", "b"), "history": [["c", "d"]]}, '"history" is not in its turns'),
        ({"messages": roles("a", "b"), "reasoning": "c"}, '"reasoning" is not in its turns'),
        ({"prompt": "a", "completion": "b", "system": "c", "system_prompt": "d"}, "system_prompt"),
        ({"question": "a", "choices": ["b", "c"], "solution": "b"}, '"choices"'),
        ({"instruction": "a", "output": "b", "corrected": "c"}, '"corrected"'),
        ({"instruction": "a", "context": [["b", 1]], "output": "c"}, '"context"'),
        ({"messages": roles("a"), "chosen": "b"}, '"rejected" is null or missing'),
        ({"messages": "[{'role'"}, '"messages" must be a list'),
        ({"question": "a", "answer": ["b", "c"]}, '"answer" lists several texts'),
        ({"history": [["a", "b"]], "output": "c"}, '"input" is missing'),
        ({"text": "a b"}, "split the text"),
        ({"traj": "nobody acts"}, "no line that starts"),
        ({"task": "t", "steps": []}, "no assistant turn"),
        ({"all_rules": {}}, "rules, not examples"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(row, cause):
    with pytest.raises(InputError, match=f"^here: .*{cause}"):
        parse_example(row, "here")


def test_knowagents_transcripts_become_turns_whose_observations_are_the_users():
    room = (
        "Examples. Here is the task.\nA room.\n> Think: Look.\n> ActionPath: Start\n> go to a\nA.\n"
    )
    assert parse_example({"traj": f"{room}> Think: So"}, "").messages == (
        *chat("Examples. Here is the task.", "OK", "A room."),
        Message("assistant", "Thought: Look.\nActionPath: Start\nAction: go to a"),
        Message("user", "Observation: A."),
        Message("assistant", "Thought: So", ((0, 11),)),
    )
    output = "Thought 1: Hm.\nAction 1: Search[x]\nObservation 1: X.\n"
    output += "Action 2: Finish[y]\nObservation 2: OK"
    assert parse_example({"input": "Question: Q?\n", "output": output}, "").messages == chat(
        "Question: Q?", "Thought: Hm.\nAction: Search[x]", "Observation: X.", "Action: Finish[y]"
    )


@pytest.mark.parametrize(
    ("output", "last"),
    [
        ("Action 1: go\nObservation 1: X.\nThought 2: So.\nAnswer: y", "Thought: So.\nAnswer: y"),
        ("Action 1: go\nObservation 1: X.\nThought 2: So it is y.", "Thought: So it is y."),
        ("Action 1: go\nObservation 1: X.\nAnswer: y", "Answer: y"),
        ("Action: go\nObservation: X.\nFinal Answer: y", "Final Answer: y"),
        ("**Action 1:** go\n**Observation 1**: X.\n### Answer: y", "Answer: y"),
    ],
)
def test_a_transcripts_final_answer_is_learned_and_its_questions_example_is_not(output, last):
    asked = "Write as in\nAction 1: jump\nObservation 1: High.\nWho?"
    read = parse_example({"instruction": asked, "output": output}, "")
    assert read.messages == chat(asked, "Action: go", "Observation: X.", last)


def test_thinking_before_a_transcript_is_its_first_turns():
    output = "<think>Hm.</think>\nAction: go\nObservation: X.\nAnswer: y"
    _, first, *rest = parse_example({"input": "Who?", "output": output}, "").messages
    assert first == Message("assistant", "Action: go", reasoning="Hm.")
    assert tuple(rest) == chat("Observation: X.", "Answer: y")


def test_a_stored_episode_keeps_its_reasoning_and_has_each_call_once():
    text = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    step = Step("a", text, "f", reasoning="Hm.", tool_calls=(ToolCall("f"),))
    episode = Episode("env", "test", "t", "", 1.0, True, (step,), "done")
    read = parse_example(json.loads(json.dumps(dataclasses.asdict(episode))), "")
    assert read.messages == (*chat("a"), Message("assistant", text, reasoning="Hm."))
    assert read == chat_of(episode)


def test_a_stored_episode_reads_back_as_the_agent_saw_it(tmp_path):
    seen = []

    async def agent(history):
        seen[:] = [*history, Message("assistant", "Action: look")]
        return Turn("Action: look")

    (episode,) = play_episodes(Households, agent, {"train": ["train/household-1"]}, max_steps=3)
    (read,) = read_examples(write_rows(tmp_path / "a", [episode.to_json()]))
    assert (list(read.messages), read.task, read.success) == (seen, "train/household-1", False)


@pytest.mark.parametrize(
    ("name", "count", "won"),
    [
        ("trajs/datas/KnowAgentALFWorld_llama-2-13b_D0.jsonl", 510, 134),
        ("trajs/datas/KnowAgentALFWorld_llama-2-13b_D1.jsonl", 510, 182),
        ("trajs/datas/ALFWorld_processed_knowagent.jsonl", 218, 218),
        ("trajs/datas/KnowAgentHotpotQA_llama-2-13b_D0.jsonl", 500, 132),
        ("trajs/datas/KnowAgentHotpotQA_llama-2-13b_D1.jsonl", 500, 140),
        ("trajs/datas/HotpotQA_processed_knowagent.jsonl", 184, 184),
        ("train/datas/ALFWorld_data_knowagent.json", 134, 0),
        ("train/datas/HotpotQA_data_knowagent.json", 132, 0),
    ],
)
def test_knowagents_files(real_data, name, count, won):
    chats = read_examples(real_data / "knowagent/Self-Learning" / name)
    assert (len(chats), sum(bool(chat.success) for chat in chats)) == (count, won)
    said = [m.content for chat in chats for m in chat.messages if m.role == "assistant"]
    assert len(said) > 2 * count
    assert not [text for text in said if "\nNothing happens." in text or "\nObservation" in text]


def test_llama_factorys_files(real_data):
    folder = real_data / "chat_files"
    labelled = json.loads((folder / "kto_en_demo.json").read_text())
    good = [row["messages"][-1]["content"] for row in labelled if row["label"]]
    assert [c.messages[-1].content for c in read_examples(folder / "kto_en_demo.json")] == good
    assert [type(pair) for pair in read_examples(folder / "dpo_en_demo.json")] == [Pair] * 300
    typed = read_examples(folder / "v1_sft_demo.jsonl")
    assert typed[0].messages[0] == Message("user", "hi")
    assert all(each.messages[-1].is_learned for each in typed)

    rows = json.loads((path := folder / "glaive_toolcall_en_demo.json").read_text())
    for row, read in zip(rows, read_examples(path), strict=True):
        assert [tool["function"] for tool in read.tools] == json.loads(row["tools"])
        for turn, message in zip(row["conversations"], read.messages, strict=True):
            calls = [call.to_json()["function"] for call in message.tool_calls]
            assert calls == ([json.loads(turn["value"])] if turn["from"] == "function_call" else [])
            assert (message.role == "tool") == (turn["from"] == "observation")


def test_tau_benchs_logs(real_data):
    chats = read_examples(real_data / "tau_airline/gpt-4o-airline.json")
    assert (len(chats), sum(c.success for c in chats), len({c.task for c in chats})) == (
        200,
        84,
        50,
    )
    calls = [(call.id, call.name) for c in chats for m in c.messages for call in m.tool_calls]
    results = [(m.tool_call_id, m.name) for c in chats for m in c.messages if m.role == "tool"]
    assert (calls, len(calls)) == (results, 1164)


def test_webshops_logs(real_data):
    folder = real_data / "webshop_episodes"
    react = read_examples(folder / "react_webshop_log.txt")
    assert (len(react), sum(chat.success for chat in react)) == (500, 179)  # Its own 35.8%.
    assert react[0].messages[3].content.endswith("I can check it.\nAction: click[B08H5DCD65]")
    people = read_examples(folder / "all_trajs")
    assert [chat.messages[-1].content for chat in people] == ["Action: click[Buy Now]"] * 50
    assert [m.content for m in people[4].messages[1:4:2]] == [
        "Action: search[birthday candles for birthday cake]",
        "Action: click[B09F3V2HVT]",
    ]
    assert len(read_examples(folder / "shop_1000.jsonl")) == 300


def test_an_output_that_goes_on_from_a_later_step_has_its_observations_cut_out():
    asked, output = "Question: who?", "Action 2: Search[a]\nObservation 2: A.\nAction 3: Finish[b]"
    read = parse_example({"input": asked, "output": output}, "row").messages
    assert [m.content for m in read[1::2]] == ["Action: Search[a]", "Action: Finish[b]"]


def test_a_numbered_list_of_actions_is_an_ordinary_answer():
    output = "Action 1: wake up\nAction 2: eat"
    assert parse_example({"input": "Plan", "output": output}, "row").messages[1].content == output


def test_an_episode_of_a_later_format_is_refused():
    row = {"task": "a", "steps": [{"observation": "b", "text": "c"}], "version": 3}
    with pytest.raises(InputError, match=r"row: .* version 3"):
        parse_example(row, "row")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "a\n", "chosen": roles("a", "b"), "rejected": roles("a", "c")},
        {"messages": roles("a", "c"), "chosen": "b", "rejected": "c"},
    ],
)
def test_a_pairs_prompt_has_neither_its_question_twice_nor_the_rejected_answer(row):
    pair = parse_example(row, "")
    assert [message.content for message in pair.messages] == ["a", "b", "c"]


def test_an_exchange_keeps_its_system_text_and_a_question_may_quote_its_options():
    row = {"conversation": [{"system": "s", "human": "a", "assistant": "b"}]}
    assert [message.content for message in parse_example(row, "").messages] == ["s", "a", "b"]
    row = {"instruction": "Tea or milk?", "options": ["Tea", "milk"], "output": "Tea"}
    assert parse_example(row, "").messages[0].content == "Tea or milk?"
