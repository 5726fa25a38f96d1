"""Training data from a file, a folder of files or a TFDS data set, in any layout that we know."""

import hashlib
import re
from collections.abc import Iterator, Sequence

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.rows import Rows, rows_and_errors
from jaxplan.data import datasets
from jaxplan.data.layouts import Record, parse_rows

_DATA_FILE = re.compile(r"[^.].*\.(jsonl?|ndjson|parquet)(\.gz)?", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|val)(?:id|idation)?(?![a-z])", re.IGNORECASE)
_ERRORS_SHOWN = 3


class BadRows:
    """Refuses a bad row. Or, if the user has asked for that, counts it and goes on."""

    def __init__(self, *, skip: bool) -> None:
        self._skip, self.count = skip, 0

    def add(self, error: InputError) -> None:
        if not self._skip:
            raise error from None
        self.count += 1
        if self.count <= _ERRORS_SHOWN:
            logger.warning(f"Skipping {error}")

    def report(self, kept: int) -> None:
        if self.count:
            logger.warning(
                f"Skipped {self.count} bad row{'s' * (self.count > 1)}, and kept {kept}."
            )


class ExampleFile:
    """The examples at a path, read anew on each pass. A bad row's error names its line."""

    def __init__(self, path: epath.PathLike, *, skip_bad_rows: bool = False) -> None:
        self._path, self._skip, self._count = path, skip_bad_rows, 0

    def __iter__(self) -> Iterator[Record]:
        count, bad = 0, BadRows(skip=self._skip)
        for rows in _parts(self._path):
            for record in parse_rows(rows):
                if not isinstance(record, InputError):
                    count += 1
                    yield record
                elif not self._count:  # A later pass has nothing new to say.
                    bad.add(record)
        bad.report(count)
        if not count:
            raise InputError(f"{self._path} holds no examples.")
        self._count = count

    def __len__(self) -> int:
        return self._count or sum(1 for _ in self)


Records = Sequence[Record] | ExampleFile


def open_examples(path: epath.PathLike, *, skip_bad_rows: bool = False) -> Records:
    """For several passes. A pipe gives only one, so its rows are held in memory."""
    examples = ExampleFile(path, skip_bad_rows=skip_bad_rows)
    return list(iter(examples)) if files.is_pipe(path) else examples


def read_examples(path: epath.PathLike, *, skip_bad_rows: bool = False) -> list[Record]:
    """All rows at once, in one pass."""
    return list(iter(ExampleFile(path, skip_bad_rows=skip_bad_rows)))


def fingerprint(path: epath.PathLike) -> str:
    """A hash of the files that would be read."""
    dataset = datasets.locate(path)
    hashes = [files.sha256(file) for file in (dataset.shards() if dataset else _files(path))]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _parts(path: epath.PathLike) -> Iterator[Rows]:
    if dataset := datasets.locate(path):
        yield dataset.rows()
    else:
        yield from map(rows_and_errors, _files(path))


def _files(path: epath.PathLike) -> list[epath.PathLike]:
    if not (folder := epath.Path(path)).is_dir():
        return [path]
    if not (found := sorted(f for f in folder.iterdir() if _DATA_FILE.fullmatch(f.name))):
        inner = next((f for f in sorted(folder.iterdir()) if datasets.locate(f)), None)
        fix = f"a data set, such as {inner}" if inner else "a file"
        raise InputError(f"The folder {path} holds no JSON or Parquet file. Give {fix}.")
    splits = {match[1].lower() for file in found if (match := _SPLIT.search(file.name))}
    if len(splits) > 1:
        raise InputError(
            f"The folder {path} mixes {' and '.join(sorted(splits))} files. Give one of them, or a "
            "folder that holds one split."
        )
    return list(found)
