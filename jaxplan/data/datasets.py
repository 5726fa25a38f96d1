"""Finds and reads our TFDS data sets. TFDS is imported only when one is read."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError, unknown
from jaxplan.core.rows import Row, Rows

KINDS = ("trajectories", "turns", "pairs")
VERSION = "1.1.0"
# Version 1.0.0 lacks the features for tools and reasoning, and is otherwise the same.
_READABLE = (VERSION, "1.0.0")
INFO_FILE = "dataset_info.json"
_BATCH_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A split of the data set in `folder`, or several that are joined as in "train+test"."""

    folder: epath.Path
    split: str

    def shards(self) -> list[epath.Path]:
        patterns = (f"*-{split}.array_record-*" for split in self.split.split("+"))
        return [shard for pattern in patterns for shard in sorted(self.folder.glob(pattern))]

    def rows(self) -> Rows:
        import tensorflow_datasets as tfds

        with self._on_disk() as folder:
            try:
                source = tfds.builder_from_directory(folder).as_data_source(split=self.split)
                for start in range(0, len(source), _BATCH_ROWS):
                    places = range(start, min(start + _BATCH_ROWS, len(source)))
                    for place, example in zip(places, source.__getitems__(places), strict=True):
                        yield f"{self.folder}:{self.split}, row {place + 1}", _row(example)
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"Can't read {self.folder} ({error}). Build it again.") from None

    @contextlib.contextmanager
    def _on_disk(self) -> Iterator[str]:
        """Yields a local folder with the data set, because ArrayRecord can't read a bucket."""
        if not files.in_bucket(self.folder):
            yield str(self.folder)
            return
        with tempfile.TemporaryDirectory(dir=files.cache_folder("spool")) as copy:
            for file in [*self.folder.glob("*.json"), *self.folder.glob("*.txt"), *self.shards()]:
                file.copy(epath.Path(copy, file.name))
            yield copy


def with_split(path: epath.PathLike) -> tuple[epath.Path, str]:
    """Divides `PATH:SPLIT` in two. The split is empty if none is named."""
    named = None if files.given(path).exists() else re.fullmatch(r"(.+):([\w+]+)", str(path))
    return (epath.Path(named[1]), named[2]) if named else (epath.Path(path), "")


def locate(path: epath.PathLike) -> Dataset | None:
    """The data set at `FOLDER` or `FOLDER:SPLIT`, where the folder may leave out the version."""
    folder, named = with_split(path)
    split = named or "train"
    versions = (folder / version for version in _READABLE if folder.is_dir())
    folder = next((inner for inner in versions if inner.is_dir()), folder)
    if not (folder.is_dir() and (folder / INFO_FILE).exists()):
        return None
    info = files.read_foreign_json(folder / INFO_FILE)
    if "fileFormat" not in info:  # Hugging Face's folders have a file of that name too.
        return None
    if str(info.get("name")).startswith("jaxplan_") and info.get("version") not in _READABLE:
        raise InputError(
            f"{folder} has version {info.get('version')}, and this jaxplan reads up to "
            f"{VERSION}. Upgrade jaxplan."
        )
    splits = [entry["name"] for entry in info.get("splits", ())]
    if missing := [name for name in split.split("+") if name not in splits]:
        raise InputError(f"{unknown('split', missing[0], splits)} Name it as {folder}:SPLIT.")
    return Dataset(folder, split)


def _row(example: Row) -> Row:
    """Converts a TFDS example back to the layout of the row that it was built from."""
    row = {key: _plain(value) for key, value in example.items()}
    row["task"] = row.get("task") or None
    row["success"] = {0: False, 1: True}.get(row.get("success", -1))
    for key in row.keys() & {"messages", "prompt", "chosen", "rejected"}:
        columns = row[key]
        if isinstance(columns, dict):
            turns = zip(*columns.values(), strict=True)
            row[key] = [dict(zip(columns, turn, strict=True)) for turn in turns]
            for turn in row[key]:
                spans = re.findall(r"(\d+)-(\d+)", turn.get("unscored", ""))
                turn["unscored"] = [[int(start), int(end)] for start, end in spans]
    return row


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    return value.decode() if isinstance(value, bytes) else value
