import json

import pyarrow
import pyarrow.parquet
import pytest

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message, Pair, Turn
from jaxplan.core.rule_files import read_rules
from jaxplan.data.layouts import parse_example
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
    "row", [{"messages": roles("a", "b")}, {"prompt": "a", "chosen": "b", "rejected": "c"}]
)
def test_a_system_turn_beside_the_others_is_kept(row):
    messages = parse_example(row | {"system": "s"}, "").messages
    assert messages[:2] == (Message("system", "s"), Message("user", "a"))


def test_alpacas_system_and_history():
    row = {"system": "s", "history": [["a", "b"]], "instruction": "c", "output": "d"}
    assert parse_example(row, "").messages == (Message("system", "s"), *chat(*"abcd"))


@pytest.mark.parametrize("mark", [{"loss": False}, {"weight": 0}])
def test_a_turn_that_says_it_has_no_loss_is_not_scored(mark):
    turns = sharegpt("a", "OK", "b", "c")
    turns[1] |= mark
    messages = parse_example({"system": "s", "conversations": turns}, "").messages
    assert messages[:3] == (
        Message("system", "s"),
        *chat("a"),
        Message("assistant", "OK", ((0, 2),)),
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": None}, '"messages" is null'),
        ({"prompt": "a", "chosen": "b", "rejected": None}, '"rejected" is null'),
        ({"chosen": "b", "rejected": "c"}, 'no "prompt"'),
        ({"messages": roles("a", "b"), "conversations": roles("a", "c")}, "differ"),
        ({"messages": [{"role": "user", "from": "gpt", "content": "a"}]}, "differ"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "other than text"),
        ({"prompt": "a", "completion": "b", "label": False}, "not to be imitated"),
        ({"messages": [{"role": "user", "content": "a", "tool_calls": [1]}]}, "would be lost"),
        ({"messages": [{"role": "gpt", "content": "a", "reasoning_content": "b"}]}, "be lost"),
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


def test_a_stored_episode_reads_back_as_the_agent_saw_it(tmp_path):
    seen = []

    async def agent(history):
        seen[:] = [*history, Message("assistant", "Action: look")]
        return Turn("Action: look")

    (episode,) = play_episodes(Households, agent, {"train": ["train/household-1"]}, max_steps=3)
    (read,) = read_examples(write_rows(tmp_path / "a", [episode.to_json()]))
    assert (list(read.messages), read.task, read.success) == (seen, "train/household-1", False)


def test_a_folder_of_files_in_several_forms(tmp_path):
    pair = {"messages": None, "prompt": "a", "chosen": "b", "rejected": "c"}
    table = pyarrow.Table.from_pylist([dict.fromkeys(pair) | {"messages": roles("a", "b")}, pair])
    pyarrow.parquet.write_table(table, tmp_path / "1.parquet")
    (tmp_path / "2.json").write_text(json.dumps([{"messages": roles("c", "d")}]))
    (tmp_path / "README.md").write_text("About.")
    assert [type(r) for r in read_examples(tmp_path)] == [Conversation, Pair, Conversation]
    (tmp_path / "1.parquet").rename(tmp_path / "train-00000.parquet")
    (tmp_path / "2.json").rename(tmp_path / "test.json")
    with pytest.raises(InputError, match="mixes test and train"):
        read_examples(tmp_path)


def test_a_plain_list_of_rules(tmp_path):
    assert read_rules(write_rows(tmp_path / "a", [{"rules": ["Look."]}])) == [{"text": "Look."}]
    with pytest.raises(InputError, match="rule 2: a rule must be text"):
        read_rules(write_rows(tmp_path / "a", [{"rules": ["Look.", {"rule": "Go."}]}]))


def test_bad_rows_are_skipped_only_on_request_and_are_counted(tmp_path, caplog):
    good = json.dumps({"messages": roles("a", "b")})
    (tmp_path / "a").write_text(f'oops\n{good}\n{{"messages": []}}\n{good}\n{good[:20]}')
    with pytest.raises(InputError, match="line 1: not valid JSON"):
        read_examples(tmp_path / "a")
    assert len(read_examples(tmp_path / "a", skip_bad_rows=True)) == 2
    assert "Skipped 3 bad rows, and kept 2." in caplog.text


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


@pytest.mark.parametrize(("name", "count"), [("alfworld", 24), ("webshop", 10)])
def test_knowselfs_rule_files(real_data, name, count):
    logs = f"knowself/knowledge_system_construction/automanual_{name}/autobuild_logs"
    path = real_data / logs / "rule_manager.json"
    published = list(json.loads(path.read_text())["all_rules"].values())
    rules = read_rules(path)
    assert len(rules) == count
    assert [r["text"].split() for r in rules] == [r["rule"].split() for r in published]
    assert [r["kind"] == "error" for r in rules] == [r["type"] == "Error" for r in published]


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


def test_a_rule_given_as_an_object_is_checked_like_any_other(tmp_path):
    write_rows(path := tmp_path / "rules.json", [{"rules": [{"text": "Read Observation: well"}]}])
    assert "Observation:" not in read_rules(path)[0]["text"]
    write_rows(path, [{"rules": [{"text": "Wait", "cues": "you call a"}]}])
    with pytest.raises(InputError, match='rule 1: "cues" must be a list'):
        read_rules(path)
