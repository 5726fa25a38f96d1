"""Fetches HotpotQA's official files, and KnowAgent's choice of questions from them."""

import json
import pathlib
import re
from collections.abc import Iterable

from jaxplan.core import files
from jaxplan.core.errors import JaxplanError
from jaxplan.core.rows import read_rows
from jaxplan.envs.downloads import default_folder, hub_url, install_files
from jaxplan.envs.hotpotqa.questions import FILES, LEVELS, in_official_layout

_HUB = ("hotpotqa/hotpot_qa", "1908d6afbbead072334abe2965f91bd2709910ab")
# The Parquet files that hold each official one.
_PARTS = {
    FILES["train_full"][0]: [f"distractor/train-0000{n}-of-00002.parquet" for n in range(2)],
    FILES["dev"][0]: ["distractor/validation-00000-of-00001.parquet"],
}
SHA256 = {
    "distractor/train-00000-of-00002.parquet": (
        "76d3bb3048a7cc73c1958107c0c5872a00d7e7d00c105b81e92f6769e7822e68"
    ),
    "distractor/train-00001-of-00002.parquet": (
        "713661628434fbb19fff7392e2e321e4ed107e3c7c7784d0690946e5f722763f"
    ),
    "distractor/validation-00000-of-00001.parquet": (
        "c20b638ca82b21d04fe12e14ff417ad05153d4d215a65de54497fca4e972f7c6"
    ),
}
_KNOWAGENT = (
    "https://raw.githubusercontent.com/zjunlp/KnowAgent/82bc535f1ef2426ec883a548cb38961f9d1720ee"
    "/Path_Generation/hotpotqa_run/data"
)


def download(data_dir: str | None, *, mirror: str | None) -> str:
    folder = default_folder("hotpotqa", data_dir)
    urls = {"hotpot_train.json": f"{_KNOWAGENT}/train/hotpot_train.json"}
    urls |= {f"{level}.joblib": f"{_KNOWAGENT}/test/{level}.joblib" for level in LEVELS}
    for name, parts in _PARTS.items():
        # A mirror is a copy of a data folder, so like the user's own it has the JSON file.
        is_json = mirror or (folder / name).exists()
        urls |= {name: ""} if is_json else {part: hub_url(*_HUB, part) for part in parts}
    converted = [*_PARTS, *FILES["test"]]
    return install_files(urls, folder, mirror, sha256=SHA256, convert=_convert, converted=converted)


def ids_in_pickle(content: bytes) -> list[str]:
    """Finds the questions' ids in a pickle's bytes, because loading a pickle can run code."""
    return list(dict.fromkeys(key.decode() for key in re.findall(rb"5a[0-9a-f]{22}", content)))


def _convert(folder: pathlib.Path) -> None:
    for name, parts in _PARTS.items():
        if (folder / parts[0]).exists():
            _write_official([folder / part for part in parts], folder / name)
    _write_test_sets(folder)


def _write_official(parts: Iterable[pathlib.Path], path: pathlib.Path) -> None:
    """Converts Parquet files to one official file, a row at a time to save memory."""
    rows = (in_official_layout(row) for part in parts for _, row in read_rows(part))
    with files.naming_a_full_disk(path), path.open("w") as file:
        file.write("[")
        file.writelines(",\n" * (n > 0) + json.dumps(row) for n, row in enumerate(rows))
        file.write("]\n")


def _write_test_sets(folder: pathlib.Path) -> None:
    ids = {level: ids_in_pickle((folder / f"{level}.joblib").read_bytes()) for level in LEVELS}
    wanted = {key for keys in ids.values() for key in keys}
    rows = (row for name in _PARTS for _, row in read_rows(folder / name))
    found = {row["_id"]: row for row in rows if row.get("_id") in wanted}
    for level, keys in ids.items():
        if not keys or any(key not in found for key in keys):
            (folder / f"{level}.joblib").unlink()
            raise JaxplanError(
                f"{level}.joblib does not list official questions. Run the command again."
            )
        (folder / f"{level}.json").write_text(json.dumps([found[key] for key in keys]))
