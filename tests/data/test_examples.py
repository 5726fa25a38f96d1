import dataclasses
import itertools
import json
import tracemalloc
from unittest import mock

import loky
import pytest

from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message, Pair
from jaxplan.data.examples import Example, batches, tokenise
from jaxplan.data.readers import ExampleFile, read_examples
from tests.helpers import chat, write_rows

USER, REPLY = ({"role": role, "content": "mug"} for role in ("user", "assistant"))
GOOD = {"messages": [USER, REPLY]}


def test_both_layouts_round_trip(tmp_path):
    reply = Message("assistant", "oops fine", ((0, 4),))
    records = [Conversation((*chat("a"), reply)), Pair(chat("a"), (reply,), chat("", "no")[1:])]
    assert read_examples(write_rows(tmp_path / "a", [r.to_json() for r in records])) == records


def test_a_byte_order_mark_windows_line_ends_and_blank_lines_change_nothing(tmp_path):
    (tmp_path / "a").write_bytes(f"\ufeff{json.dumps(GOOD)}\r\n\r\n{json.dumps(GOOD)}".encode())
    assert read_examples(tmp_path / "a") == [Conversation(chat("mug", "mug"))] * 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"messages": [', "not valid JSON"),
        ([7], "expected a JSON object"),
        ({"text": "hi"}, 'a row needs "messages"'),
        ({"messages": "hi"}, "must be a list"),
        ({"messages": [USER]}, "no assistant turn"),
        ({"messages": [REPLY]}, "first turn is the assistant's"),
        ({"messages": [USER, {"role": "assistant", "content": None}]}, 'turn 2 of "messages"'),
        ({"messages": [USER, {"role": "robot", "content": ""}]}, "the role 'robot'"),
        ({"messages": [USER, REPLY | {"content": "\ud800"}]}, "surrogate"),
        ({"messages": [USER, REPLY | {"unscored": [[0, 9]]}]}, "unscored"),
        ({"prompt": [USER], "chosen": [REPLY], "rejected": [REPLY]}, "are the same"),
        ({"prompt": [USER], "chosen": [REPLY], "rejected": []}, '"rejected" has no assistant'),
    ],
)
def test_a_malformed_row_is_named_by_its_line(tmp_path, row, cause):
    line = row if isinstance(row, str) else json.dumps(row)
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(GOOD)}\n\n{line}\n")
    with pytest.raises(InputError, match=rf"a\.jsonl, line 3\b.*: .*{cause}"):
        read_examples(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"content": " mug" * 99}, "104 tokens long.*context is 64"),
        ({"unscored": [[0, 3]]}, "no scored"),
    ],
)
def test_an_example_is_never_truncated_or_left_with_nothing_to_learn(model, tmp_path, reply, cause):
    rows = [GOOD, {"messages": [{"role": "user", "content": "go"}, REPLY | reply]}]
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        tokenise(read_examples(write_rows(tmp_path / "a", rows)), model.chat, context=64)


def test_pairs_are_grouped_by_episode_though_all_share_the_instruction(model):
    talks = [chat("instruction", "OK", task, "go", "box", "take") for task in ("red", "blue")]
    pairs = [Pair(talk[:n], talk[n : n + 1], talk[1:2]) for n in (3, 5) for talk in talks]
    pairs.append(Pair(chat("another instruction"), talks[0][1:2], talks[0][3:4]))
    assert [e.episode for e in tokenise(pairs, model.chat, context=99)] == [0, 1, 0, 1, 2]


@pytest.mark.parametrize("shuffle", ["episodes", "examples", "none"])
def test_each_epoch_has_every_example_once(shuffle):
    examples = [Example((), episode=n % 10, reference=(n,)) for n in range(30)]
    stream = batches(examples, batch_size=4, shuffle=shuffle, seed=1)
    first, second = (list(itertools.chain(*itertools.islice(stream, 8))) for _ in range(2))
    assert (
        sorted(first, key=lambda e: e.reference)
        == sorted(second, key=lambda e: e.reference)
        == examples
    )
    assert (first == second == examples) == (shuffle == "none")
    together = len(list(itertools.groupby(e.episode for e in first))) == 10
    assert together == (shuffle == "episodes")


@pytest.mark.parametrize("skip", [0, 2, 3, 7])
def test_skipping_batches_gives_those_that_would_have_followed(skip):
    examples = [Example((), episode=n // 2, reference=(n,)) for n in range(8)]
    whole, rest = (
        batches(examples, batch_size=3, shuffle="episodes", seed=1, skip=n) for n in (0, skip)
    )
    assert list(itertools.islice(rest, 5)) == list(itertools.islice(whole, skip, skip + 5))


def test_worker_processes_give_the_same_examples_and_the_same_first_error(model, monkeypatch):
    talks = [
        Conversation(chat(f"go {n % 7}", "mug " * (n % 5)), source=f"line {n}") for n in range(900)
    ]
    long = [dataclasses.replace(talk, messages=chat("go " * 99, "mug")) for talk in talks]

    def outcome():
        rows = [*talks[:500], *long[500:502], *talks[502:]]
        with pytest.raises(InputError, match="line 500: it is"):
            tokenise(rows, model.chat, context=64)
        examples = tokenise(rows, model.chat, context=64, skip_bad_rows=True)
        return [
            (e.episode, e.sides[0][0].tokens.tolist(), e.sides[0][0].weights.tolist())
            for e in examples
        ]

    alone = outcome()
    monkeypatch.setattr("jaxplan.core.processes._SECONDS_ALONE", 0)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    with mock.patch.object(loky, "ProcessPoolExecutor", wraps=loky.ProcessPoolExecutor) as pool:
        assert (outcome(), pool.call_count) == (alone, 2)


def test_a_file_is_tokenised_without_holding_it_in_memory(model, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxplan.data.disk_list._BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr("jaxplan.core.chat._CACHED_TOKENS", 1000)
    monkeypatch.setattr("jaxplan.core.rows._BLOCK", 1000)
    talks = [Conversation(chat(" mug" * 2000, f"box {n}")) for n in range(300)]
    path = write_rows(tmp_path / "talks", [talk.to_json() for talk in talks])
    own = ChatFormat(model.chat.tokenizer)
    tracemalloc.start()
    examples = tokenise(ExampleFile(path), own, context=4096)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    for n in (299, 0, 123):
        ((stored,),), (direct,) = examples[n].sides, own.scored(talks[n].messages)
        assert stored.tokens.tolist() == direct.tokens.tolist()
        assert stored.weights.tolist() == direct.weights.tolist()
