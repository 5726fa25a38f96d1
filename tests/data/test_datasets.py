import json
import pathlib
import sys

import pytest

from jaxplan.cli.main import main
from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message, Pair, ToolCall
from jaxplan.data.readers import ExampleFile, read_examples
from tests.helpers import chat, write_rows

SLOW = Message("assistant", "no\n[Reflection] 好 yes", ((0, 2), (5, 6)))
TALKS = [
    Conversation((*chat("rules", "OK", f"task {n}", "[Knowledge] go", "seen"), SLOW))
    for n in range(300)
]
PAIRS = [Pair(chat(f"task {n}"), (SLOW,), chat("", "no")[1:]) for n in range(3)]
TOOLS = ({"type": "function", "function": {"name": "f", "description": "好", "parameters": {}}},)
CALLS = (ToolCall("f", {"z": None, "a": [1]}, "c1"), ToolCall("f"))
CALL = Message("assistant", "", reasoning="Hm.", tool_calls=CALLS)
RESULT = Message("tool", "on", tool_call_id="c1", name="f")
TALKS.append(Conversation((*chat("a"), CALL.unlearned(), RESULT, CALL), tools=TOOLS))
PAIRS.append(Pair((*chat("a"), CALL, RESULT), (CALL,), (SLOW,), tools=TOOLS))


def build(tmp_path, kind, **splits):
    sources = [
        f"{split}={write_rows(tmp_path / split, [r.to_json() | {'task': 't'} for r in records])}"
        for split, records in splits.items()
    ]
    return main(["data", "build", kind, *sources, "--out", str(tmp_path / "my sets")])


@pytest.mark.parametrize(
    ("kind", "records"), [("trajectories", TALKS), ("turns", TALKS), ("pairs", PAIRS)]
)
def test_a_data_set_gives_back_its_files_in_order(tmp_path, capsys, kind, records):
    assert build(tmp_path, kind, train=records, test=records[:2]) == 0
    folder = tmp_path / "my sets" / f"jaxplan_{kind}"
    assert capsys.readouterr().out == f"{folder}/1.1.0\n"
    assert read_examples(folder) == records
    assert [(r, r.task) for r in read_examples(f"{folder}/1.1.0:test")] == [
        (r, "t") for r in records[:2]
    ]
    assert ExampleFile(folder).fingerprint() != ExampleFile(f"{folder}:test").fingerprint()
    assert read_examples(f"{folder}:train+test") == [*records, *records[:2]]
    with pytest.raises(InputError, match="Unknown split 'dev'"):
        read_examples(f"{folder}:dev")
    assert build(tmp_path, kind, train=records) == 2


def test_data_sets_of_the_first_version_open():
    """Commit 2d3ce93 built these, with `jaxplan data build`."""
    folder = pathlib.Path(__file__).parent / "tfds_1.0.0"
    talks = read_examples(folder / "jaxplan_turns")
    assert [(t, t.task, t.success) for t in talks] == [(t, "t", True) for t in TALKS[:2]]
    assert read_examples(folder / "jaxplan_pairs/1.0.0:train") == PAIRS[:2]


def test_tfds_loads_it_without_tensorflow(tmp_path):
    import tensorflow_datasets as tfds

    assert build(tmp_path, "turns", train=TALKS[:2]) == 0
    source = tfds.data_source("jaxplan_turns:1.1.0", data_dir=tmp_path / "my sets", split="train")
    names = source.dataset_info.features["situations"].names
    assert [names[label] for label in source[1]["situations"]] == ["knowledgeable", "slow"]
    assert "tensorflow" not in sys.modules

    info = tmp_path / "my sets/jaxplan_turns/1.1.0/dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"version": "2.0.0"}))
    with pytest.raises(InputError, match="Upgrade jaxplan"):
        read_examples(info.parent)


def test_a_row_of_the_wrong_kind_builds_nothing(tmp_path, capsys):
    assert build(tmp_path, "pairs", train=[*PAIRS, TALKS[0]]) == 2
    assert capsys.readouterr().err.startswith(f"jaxplan: {tmp_path}/train, line 5: jaxplan_pairs")
    assert not (tmp_path / "my sets").exists()
