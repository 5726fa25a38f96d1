import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxplan.core.errors import InputError
from jaxplan.data.layouts import MarkedBadError, parse_example

ASKED, GOOD = {"role": "user", "content": "a"}, {"role": "assistant", "content": "good"}
BAD = {"role": "assistant", "content": "bad"}
ROWS = [
    {"messages": [ASKED, GOOD]},
    {"prompt": "a", "completion": "good"},
    {"instruction": "a", "output": "good"},
    {"traj": "a\n> good"},
    {"task": "t", "steps": [{"observation": "a", "text": "good"}]},
]
KEYS = ["label", "kto_tag", "weight", "train", "training", "loss", "loss_scale", "loss_weight"]
NO = [False, 0, 0.0, "0", "0,0", "False", " FALSE ", "no"]
YES = [True, 1, 1.0, "1", "True", "yes", "", None]
OTHERS = [
    *({"label": word} for word in ("bad", "Undesirable", -1)),
    *({"rating": rating} for rating in ("thumbs down", -1)),
    *({key: True} for key in ("masked", "rejected", "is_bad")),
    *({key: True} for key in ("is_rejected", "do_not_train", "failed")),
    *({key: False} for key in ("chosen", "is_chosen", "should_train")),
    {"feedback": "👎"},
    {"loss_mask": 0},
]
AGAINST = [{key: value} for key in KEYS for value in NO] + OTHERS
NOT_AGAINST = [{key: value} for key in KEYS for value in YES] + [{"masked": False}, {"rating": 4}]


def learned(messages):
    return [
        "".join(c for n, c in enumerate(m.content) if not any(a <= n < b for a, b in m.unscored))
        for m in messages
        if m.is_learned
    ]


@pytest.mark.parametrize("row", [*ROWS, {"prompt": "a", "chosen": "b", "rejected": "c"}])
def test_a_row_that_is_marked_bad_is_no_example(row):
    for mark in AGAINST:
        if not mark.keys() & row.keys():
            with pytest.raises(MarkedBadError, match=f'^here: its "{next(iter(mark))}" is'):
                parse_example(row | mark, "here")
    for mark in NOT_AGAINST:
        assert parse_example(row | mark, "") == parse_example(row, "")


@pytest.mark.parametrize(
    "write",
    [
        lambda mark: {"messages": [ASKED, BAD | mark, ASKED, GOOD]},
        lambda mark: {"prompt": "a", "completion": [BAD | mark, ASKED, GOOD]},
        lambda mark: {"prompt": "a", "chosen": [BAD | mark, ASKED, GOOD], "rejected": "c"},
        lambda mark: {"chosen": [ASKED, BAD | mark, ASKED, GOOD], "rejected": [ASKED, GOOD]},
        lambda mark: {"conversation": [{"human": "a", "assistant": "bad"} | mark, ASKED, GOOD]},
        lambda mark: {
            "messages": [ASKED, BAD | {"content": [{"text": "bad"} | mark]}, ASKED, GOOD]
        },
        lambda mark: {
            "task": "t",
            "steps": [
                {"observation": "a", "text": "bad"} | mark,
                {"observation": "a", "text": "good"},
            ],
        },
    ],
)
def test_a_turn_that_is_marked_is_read_and_not_learned(write):
    def scored(mark):
        record = parse_example(write(mark), "")
        return learned(getattr(record, "chosen", record.messages))

    for mark in [*AGAINST, {"correct": False}]:
        assert scored(mark) == ["good"], mark
    for mark in NOT_AGAINST:
        assert scored(mark) == ["bad", "good"], mark


@pytest.mark.parametrize("key", ["lossWeight", "Loss Weight", "loss-weight", "LOSS_WEIGHT"])
def test_a_mark_counts_in_any_spelling_of_its_key(key):
    mark = {key: 0}
    for row in (
        ROWS[0] | mark,
        {"messages": [ASKED, BAD | mark]},
        {"messages": [ASKED, BAD | {"content": [{"text": "bad"} | mark]}]},
        {"messages": [ASKED, BAD | {"tool_calls": [{"name": "f"} | mark]}]},
        {"task": "t", "steps": [{"observation": "a", "text": "bad"} | mark]},
    ):
        with pytest.raises(MarkedBadError):
            parse_example(row, "")


@pytest.mark.parametrize(
    "turns",
    [
        [BAD | {"reasoning_content": [{"type": "text", "text": "Hm.", "train": False}]}],
        [BAD | {"content": [{"type": "tool_use", "name": "f", "input": {}, "weight": 0}]}],
        [BAD | {"content": None, "tool_calls": [{"name": "f"}], "weight": 0}],
        [BAD, {"role": "tool_call", "content": '{"name": "f"}', "loss": False}],
        [BAD | {"train_detail": []}],
    ],
)
def test_a_row_whose_only_answer_is_marked_is_no_example(turns):
    with pytest.raises(MarkedBadError):
        parse_example({"messages": [ASKED, *turns]}, "")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=3), st.sampled_from([0, 1, None]))))
def test_axolotls_ranges_and_parts_leave_just_the_text_that_they_mark_for_training(pieces):
    text, details = "", []
    for piece, train in pieces:
        if train is not None:
            span = {"begin_offset": len(text), "end_offset": len(text + piece) - 1}
            details.insert(0, span | {"train": train})
        text += piece
    parts = [{"type": "text", "text": piece, "train": bool(train)} for piece, train in pieces]
    wanted = "".join(piece for piece, train in pieces if train)
    for turn in ({"content": text, "train_detail": details}, {"content": parts}):
        messages = parse_example({"messages": [ASKED, BAD | turn, ASKED, GOOD]}, "").messages
        assert messages[1].content == text
        assert learned(messages[1:2]) == [wanted] * bool(wanted) or not text


@pytest.mark.parametrize(
    "mark",
    [
        {"loss_scale": 2.0},
        {"weight": 0.5},
        {"train": "maybe"},
        {"label": 3},
        {"mask": True},
        {"loss_mask": [0, 1]},
        {"labels": [True, False]},
    ],
)
def test_a_mark_that_is_neither_yes_nor_no_is_refused_by_name(mark):
    for row in ({"messages": [ASKED, GOOD | mark]}, ROWS[0] | mark):
        with pytest.raises(InputError, match=f'"{next(iter(mark))}"') as refused:
            parse_example(row, "")
        assert not isinstance(refused.value, MarkedBadError)


@pytest.mark.parametrize(
    ("fields", "success"),
    [
        ({}, None),
        ({"status": 0, "result": "Paris"}, None),
        ({"success": "False", "reward": 1}, False),
        ({"result": -5}, None),
        ({"result": 0}, False),
        ({"success": 0.3}, False),
        ({"isCorrect": 0}, False),
        ({"status": "failed"}, False),
        ({"success": True, "resolved": False}, False),
        ({"reward": "0.5"}, False),
        ({"reward": "1"}, True),
        ({"correct": True, "reward": 0.5}, True),
    ],
)
def test_an_episodes_verdict(fields, success):
    for row in ROWS:
        assert parse_example(row | fields, "").success is success


@pytest.mark.parametrize("fields", [{"reward": "#N/A"}, {"reward": [0, 0]}, {"success": "partly"}])
def test_a_verdict_that_cannot_be_read_is_refused(fields):
    with pytest.raises(
        InputError, match=f'"{next(iter(fields))}" is .* whether the episode was won'
    ):
        parse_example(ROWS[0] | fields, "")
