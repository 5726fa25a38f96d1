import bz2
import csv
import gzip
import io
import json
import lzma
import shutil
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core import rows
from jaxplan.core.errors import InputError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.lists(st.dictionaries(st.text(), VALUES, max_size=3), min_size=1, max_size=4)


def read(path):
    return [row for _, row in rows.read_rows(path)]


@given(
    objects=OBJECTS,
    array=st.booleans(),
    indent=st.sampled_from([None, 2]),
    line_end=st.sampled_from(["\n", "\r\n", "\n\n \n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    zipped=st.booleans(),
    escaped=st.booleans(),
    block=st.sampled_from([1, 7, 4096]),
)
def test_every_way_of_saving_gives_the_same_rows(
    tmp_path_factory, objects, array, indent, line_end, encoding, zipped, escaped, block
):
    values = [objects] if array else objects
    text = "\n".join(json.dumps(value, indent=indent, ensure_ascii=escaped) for value in values)
    content = f" \n{text}".replace("\n", line_end).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "my data.jsonl"
    path.write_bytes(gzip.compress(content) if zipped else content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_BLOCK", block)
        assert read(path) == objects


def write_arrow(new_writer):
    def write(table, path):
        with new_writer(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=100)

    return write


COLUMNAR = pytest.mark.parametrize(
    "write",
    [
        pyarrow.parquet.write_table,
        *map(write_arrow, (pyarrow.ipc.new_stream, pyarrow.ipc.new_file)),
    ],
    ids=["parquet", "arrow stream", "arrow file"],
)


@COLUMNAR
def test_parquet_and_arrow(tmp_path, write):
    written = [{"messages": [{"role": "user", "content": f"日本語 {n}"}]} for n in range(150)]
    write(pyarrow.Table.from_pylist(written), tmp_path / "a")
    (tmp_path / "b").write_bytes(gzip.compress((tmp_path / "a").read_bytes()))
    assert read(tmp_path / "a") == read(tmp_path / "b") == written
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:-20])
    with pytest.raises(InputError, match="cut off or damaged"):
        read(tmp_path / "a")


@COLUMNAR
def test_maps_and_values_of_arrows_json_type_read_as_they_would_in_json(tmp_path, write):
    texts = pyarrow.array(['{"a": [1]}', '"b"'], pyarrow.json_())
    table = {
        "tools": pyarrow.ListArray.from_arrays([0, 2], texts),
        "map": pyarrow.array([[("k", 1)]], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        "text": ['{"a": 1}'],
    }
    write(pyarrow.table(table), tmp_path / "a")
    assert read(tmp_path / "a") == [
        {"tools": [{"a": [1]}, "b"], "map": {"k": 1}, "text": '{"a": 1}'}
    ]


CELLS = st.text(st.sampled_from('ab ,;\t|"\n{[é日'), min_size=1).filter(str.strip)


@given(
    cells=st.lists(st.tuples(CELLS, st.none() | CELLS), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "\n", "Chats\n\n", "Our chats, 3 May\n", "sep=;\n"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_way_of_saving_a_sheet_gives_the_same_rows(
    tmp_path_factory, cells, delimiter, quoting, title, line_end, encoding
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([("", "Prompt", "Completion", ""), ("", "", "", "")])
    writer.writerows((number, *row, "") for number, row in enumerate(cells))
    path = tmp_path_factory.getbasetemp() / "sheet"
    path.write_bytes((title + text.getvalue()).replace("\n", line_end).encode(encoding))
    assert read(path) == [{"prompt": asked, "completion": said} for asked, said in cells]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a, b\nx, "y, z"\n', [{"a": "x", "b": "y, z"}]),
        ("a,b\nx, y\na,b\nz", [{"a": "x", "b": " y"}, {"a": "z", "b": None}]),
        ("System prompt,Task name\nx,2\n", [{"system_prompt": "x", "task_name": "2"}]),
        ('messages\n"[{""a"": 1, ""b"": 2}]"\n', [{"messages": '[{"a": 1, "b": 2}]'}]),
        ('a,b\n{x},y\n[z],"\n{"\n', [{"a": "{x}", "b": "y"}, {"a": "[z]", "b": "\n{"}]),
        ("a,b\nx," + "y" * 200_000, [{"a": "x", "b": "y" * 200_000}]),
        (",messages\n0,\"[{'a': 1, 'b': 2}]\"\n", [{"messages": "[{'a': 1, 'b': 2}]"}]),
    ],
    ids=range(7),
)
def test_tables_as_people_type_them(tmp_path, text, expected):
    (tmp_path / "a").write_text(text)
    assert read(tmp_path / "a") == expected


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (
            b'Title\na,b\n"x\ny",z\nwell, then,z\n',
            "line 5: it has more cells than the 2 that line 2",
        ),
        (b'a,b\nx,y\nx,"y\nz,w\n', "line 3: not valid CSV"),
        (b'a\tb\n"Hi," I said\ty\n', "line 2: not valid CSV"),
        (b"a,b,A\nx,y,z\n", 'line 1: two columns are named "a"'),
        (b"a,b\nx,caf\xe9\n", "line 2: not UTF-8"),
        (b'Started, waiting\n{"a": 1}\n', "line 1: not valid JSON"),
        (b'{\n "a": 1,\n "b": 2\n "c": 3\n}', "line 1: not valid JSON .*delimiter, on line 4"),
        (bz2.compress(b"{}"), "bunzip2"),
        (lzma.compress(b"{}"), "unxz"),
        (pyarrow.compress(b"{}", "zstd", asbytes=True), "unzstd"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_read_gets_its_true_cause(tmp_path, content, error):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=error):
        read(tmp_path / "a")


@pytest.mark.parametrize(("form", "name"), [("zip", "zip archive"), ("gztar", "tar archive")])
def test_an_archive_is_refused_by_name(tmp_path, form, name):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jsonl").write_text('{"a": 1}\n{"a": 2}\n')
    with pytest.raises(InputError, match=name):
        read(shutil.make_archive(tmp_path / "data", form, tmp_path / "data"))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"a": "cut', "not valid JSON"),
        (b'{"a": [', "not valid JSON"),
        (b"null", "found null"),
        (b"[INFO] done", "not valid JSON"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
        (b'{"a": ' + b"[" * 101 + b"]" * 101 + b"}", "nested over 100"),
        (b'{"a": ' + b"[" * 100_000, "nested over 100"),
        (b'{"a": "' + b"x" * 300_000 + b'"}', "over 200,000 characters"),
        (b'{"a": ' + b"9" * 5000 + b"}", "not valid JSON"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("indent", [b"", b"  "])
def test_a_bad_line_is_named_and_the_lines_after_it_are_read(
    tmp_path, monkeypatch, bad, cause, indent
):
    monkeypatch.setattr(rows, "MAX_ROW_CHARACTERS", 200_000)
    monkeypatch.setattr(rows, "_BLOCK", 1000)
    lines = (b'{"n": 1}', b"", bad, b'{"n": 2}', b'{"n": 3}')
    (tmp_path / "a").write_bytes(b"\n".join(indent + line for line in lines))
    first, (_, error), *rest = rows.rows_and_errors(tmp_path / "a")
    assert str(error).startswith(f"{tmp_path}/a, line 3: ")
    assert cause in str(error)
    assert [first, *rest] == [
        (f"{tmp_path}/a, line {line}", {"n": n}) for n, line in ((1, 1), (2, 4), (3, 5))
    ]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b'{"n": 1}\n{"n": "tw', "line 2: .*cut off"),
        (b'[\n {"n": 1},\n {"n": "tw', "line 3, row 2: .*cut off"),
        (b'[{"n": 1}, ', "line 1: the array is cut off"),
        (gzip.compress(b'{"n": 1}\n' * 99)[:-9], "cut off or damaged"),
        ('{"n": 1}\n{"n": "tw'.encode("utf-16")[:-1], "line 2: .*cut off"),
    ],
    ids=range(5),
)
def test_a_file_that_was_cut_off_is_refused(tmp_path, content, error):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=error):
        read(tmp_path / "a")


def test_an_array_on_one_line_is_not_held_in_memory(tmp_path):
    (tmp_path / "a").write_text(json.dumps([{"text": "x" * 10_000}] * 3000))
    tracemalloc.start()
    count = sum(1 for _ in rows.read_rows(tmp_path / "a"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 3000
    assert peak < 10_000_000
