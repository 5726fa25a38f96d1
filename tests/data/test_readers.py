"""From a path to its examples: folders, splits and pipes."""

import gzip
import hashlib
import json
import os
import threading

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.run_state import fresh_run
from jaxplan.data.readers import ExampleFile, read_examples
from jaxplan.data.splits import is_held_out
from jaxplan.knowledge.rule_files import holds_rules, read_rules
from tests.helpers import write_rows

HELD_OUT = (
    *("test", "tests", "testing", "testset", "val", "valid", "validation", "dev", "devtest"),
    *("eval", "evaluation", "heldout", "held_out", "held-out", "hold out", "holdout", "unseen"),
)


def row(answer, **more):
    return {"prompt": "Say it.", "completion": answer} | more


def folder_of(folder, *names):
    """Each of the named files holds one example, whose answer is the file's name."""
    for name in names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        table = pyarrow.Table.from_pylist([row(name)])
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(table, path)
        elif name.endswith(".arrow"):
            with pyarrow.ipc.new_stream(path, table.schema) as writer:
                writer.write_table(table)
        elif name.endswith(".csv"):
            path.write_text(f"prompt,completion\nSay it.,{name}\n")
        else:
            write_rows(path, [row(name)])
    return folder


def saved_to_disk(folder, name):
    """As `Dataset.save_to_disk` leaves it, after a `map` has put its cache there."""
    shards = [f"data-0000{n}-of-00002.arrow" for n in range(2)]
    folder_of(folder, *(f"{name}/{file}" for file in (*shards, "cache-1f.arrow")))
    write_rows(folder / name / "state.json", [{"_data_files": [{"filename": s} for s in shards]}])
    write_rows(folder / name / "dataset_info.json", [{"features": {}}])
    return [f"{name}/{shard}" for shard in shards]


def answers(path, **options):
    return [talk.messages[-1].content for talk in read_examples(path, **options)]


def test_a_folder_gives_all_its_rows_in_every_form_and_at_any_depth(tmp_path):
    names = ["a.parquet", "b.csv", "c/d/e.json", "c/f.arrow", "train.jsonl"]
    folder_of(tmp_path, *names, ".ipynb_checkpoints/a.json", "._b.csv", "README.md")
    (tmp_path / "c/loop").symlink_to(tmp_path)
    assert answers(tmp_path) == names


def test_what_lies_beside_the_data_is_not_taken_for_it(tmp_path, caplog):
    folder_of(tmp_path, "a.jsonl", "a.csv", "config.json", "run/metrics.jsonl", "b.jsonl.zst")
    write_rows(tmp_path / "run/config.json", [{"command": {}}])
    for name in ("dataset_infos.json", "metadata.json", "test_stats.json"):
        write_rows(tmp_path / name, [{"rows": 2}])
    (tmp_path / "counts.csv").write_text("file,rows\na,1\n")
    assert answers(tmp_path) == ["a.jsonl", "config.json"]
    assert "Not reading a.csv, b.jsonl.zst, counts.csv and 1 more" in caplog.text
    write_rows(tmp_path / "c.json", [{"messages": None}])
    with pytest.raises(InputError, match=r"c\.json, line 1"):
        answers(tmp_path)


def test_a_saved_dataset_and_a_dict_of_them(tmp_path):
    shards = {split: saved_to_disk(tmp_path, split) for split in ("challenge", "test", "train")}
    write_rows(tmp_path / "dataset_dict.json", [{"splits": list(shards)}])
    assert answers(tmp_path) == answers(tmp_path / "train") == shards["train"]
    assert answers(f"{tmp_path}:challenge") == shards["challenge"]
    (tmp_path / shards["train"][1]).unlink()
    with pytest.raises(InputError, match=r"no file .*00001-of"):
        answers(tmp_path)


def test_a_hub_repository_gives_its_train_split(tmp_path, caplog):
    train = [f"data/train-0000{n}-of-00002-9a.parquet" for n in range(2)]
    folder_of(tmp_path, *train, test := "data/test-00000-of-00001.parquet", "README.md")
    write_rows(tmp_path / "dataset_infos.json", [{"default": {}}])
    assert answers(tmp_path) == answers(tmp_path / "data") == train
    assert f"Reading the split train of {tmp_path}, and not test." in caplog.text
    assert answers(f"{tmp_path}:test") == [test]
    with pytest.raises(InputError, match="Choose from: test, train"):
        answers(f"{tmp_path}:dev")


@pytest.mark.parametrize(
    ("training", "held_out", "split"),
    [
        ("train-00000.parquet", "test.json", "train"),
        ("training_set.jsonl", "validation_set.jsonl", "train"),
        ("sft.json", "held_out.json", "train"),
        ("sft.jsonl", "test.csv", "train"),
        ("eval_train.jsonl", "eval_test.jsonl", "eval_train"),
        ("train/0.jsonl", "dev/0.jsonl", "train"),
        ("train.jsonl", "testmini.jsonl", "train"),
        ("sft.jsonl", "rejected/0.jsonl", "train"),
        ("good.jsonl", "bad.jsonl", "train"),
        ("a.jsonl", "b/ValidUnseen/c/0.jsonl", "train"),
        ("train/a.jsonl", "train/a_eval.jsonl", "train"),
        ("a/train-00000-of-00001.parquet", "test/train-00000-of-00001.parquet", "train"),
        ("train_sft-00000-of-00001.parquet", "test_sft-00000-of-00001.parquet", "train_sft"),
    ],
)
def test_several_splits_are_refused_with_a_choice_that_works(tmp_path, training, held_out, split):
    with pytest.raises(InputError, match="mixes") as refusal:
        answers(folder_of(tmp_path, training, held_out))
    assert training in str(refusal.value)
    assert held_out in str(refusal.value)
    one, both = (advice.split()[0].rstrip(".") for advice in str(refusal.value).split("as in ")[1:])
    assert (one, answers(one)) == (f"{tmp_path}:{split}", [training])
    assert set(answers(both)) == {training, held_out}


@given(
    word=st.sampled_from(HELD_OUT),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    before=st.sampled_from(["", "sft_", "my.", "v2", "data/", "train-"]),
    after=st.sampled_from(["", "1", "_data", "-00", " (1)", "/a"]),
)
def test_a_held_out_word_counts_wherever_it_stands(word, case, before, after):
    assert is_held_out(f"{before}{case(word)}{after}.jsonl")


@pytest.mark.parametrize(
    "name", ["latest", "contest", "retrieval", "device", "values", "invalid", "food", "pretrain"]
)
def test_a_word_that_only_contains_one_does_not(tmp_path, name):
    assert len(answers(folder_of(tmp_path, "train.jsonl", f"{name}.jsonl"))) == 2


@pytest.mark.parametrize("other", ["test", "Validation", "valid_unseen", "hard"])
@pytest.mark.parametrize("key", ["split", "Split", "partition"])
def test_a_column_of_splits(tmp_path, key, other):
    path = write_rows(tmp_path / "a", [row("a", **{key: "train"}), row("b", **{key: other})])
    with pytest.raises(InputError, match=f"1 of train, 1 of {other.lower()}.\n.*a:train"):
        answers(path)
    chosen = [f"{path}:train", f"{path}:{other.lower()}", f"{path}:train+{other.lower()}"]
    assert list(map(answers, chosen)) == [["a"], ["b"], ["a", "b"]]
    hashes = [ExampleFile(each).fingerprint() for each in chosen]
    assert len(set(hashes)) == 3
    assert hashes[2] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert len(ExampleFile(path, any_split=True)) == 2


@pytest.mark.parametrize(
    "says",
    [{"dataSplit": "test"}, {"subset": "dev"}, {"is_test": True}, {"extra_info": {"split": "val"}}],
)
def test_other_ways_to_hold_a_row_out(tmp_path, says):
    kept = row("a", subset="web_dev", is_test=False, is_valid=True, meta={"split": "math"})
    path = write_rows(tmp_path / "a", [kept, row("b"), row("c", **says)])
    with pytest.raises(InputError, match="several splits: 2 of train, 1 of"):
        answers(path)
    assert answers(f"{path}:train") == ["a", "b"]


@pytest.mark.parametrize("other", ["os-00000-of-00001.parquet", "not_bad_at_all.jsonl"])
def test_files_that_are_named_for_topics_belong_together(tmp_path, other):
    shard = "db-00000-of-00001.parquet"
    assert answers(folder_of(tmp_path, shard, other)) == [shard, other]
    assert answers(f"{tmp_path}:db") == [shard]


def test_a_column_of_topics_is_no_choice_and_a_training_file_may_hold_out_a_row(tmp_path):
    rows = [row("a", split="math"), row("b", split="code")]
    assert answers(write_rows(tmp_path / "train.jsonl", rows)) == ["a", "b"]
    write_rows(tmp_path / "train.jsonl", [*rows, row("c", split="test")])
    assert answers(f"{folder_of(tmp_path, 'dev.jsonl')}:train") == ["a", "b"]


def test_held_out_rows_alone_can_be_looked_at_and_are_not_merged_for_training(tmp_path):
    path = write_rows(tmp_path / "a", [row("a", split="dev"), row("b", split="test")])
    with pytest.raises(InputError, match="several splits"):
        ExampleFile(path).check_for_training()
    assert answers(path) == ["a", "b"]


def test_fingerprints_are_those_that_stored_workdirs_have(tmp_path):
    def sha256(content):
        return hashlib.sha256(content).hexdigest()

    names = ["B.json", "a.parquet", "train.jsonl"]
    folder_of(tmp_path, *names, "README.md", "train.csv")
    hashes = [sha256((tmp_path / name).read_bytes()) for name in names]
    assert ExampleFile(tmp_path / names[0]).fingerprint() == hashes[0]
    assert ExampleFile(tmp_path).fingerprint() == sha256("".join(hashes).encode())


def test_bad_rows_are_skipped_only_on_request_and_are_counted(tmp_path, caplog):
    good = json.dumps(row("a"))
    (tmp_path / "a").write_text(f'oops\n{good}\n{{"messages": []}}\n{good}\n{good[:20]}')
    with pytest.raises(InputError, match="line 1: not valid JSON"):
        answers(tmp_path / "a")
    assert answers(tmp_path / "a", skip_bad_rows=True) == ["a", "a"]
    assert caplog.text.count("Skipped 3 bad rows, and kept 2.") == 1


def test_rows_that_are_marked_bad_are_left_out_and_counted_once(tmp_path, caplog):
    bad = [row("b", label=False)] * 2
    assert answers(write_rows(tmp_path / "a", [*bad, row("a", label=True)])) == ["a"]
    assert caplog.text.count("Left out 2 rows marked bad") == 1
    with pytest.raises(InputError, match="no examples, only 2 rows marked bad"):
        answers(write_rows(tmp_path / "a", bad))


def test_a_named_pipe_is_read_once_for_each_command(tmp_path):
    def fill(content):
        threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()

    os.mkfifo(pipe := tmp_path / "pipe")
    for answer in "ab":
        fill(content := gzip.compress(json.dumps(row(answer)).encode()))
        with fresh_run():
            assert answers(pipe) == answers(pipe) == [answer]
            assert ExampleFile(pipe).fingerprint() == hashlib.sha256(content).hexdigest()
    fill(content := b'{"rules": ["Look."]}')
    with fresh_run():
        assert holds_rules(pipe)
        assert read_rules(pipe) == [{"text": "Look."}]
        assert files.sha256(pipe) == hashlib.sha256(content).hexdigest()
