"""Streams the rows of a file as people really save it: JSON, JSON Lines, CSV, Parquet or Arrow.

Any of them may be in gzip. The form is told from the bytes, never from the name.
"""

import codecs
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from etils import epath

from jaxplan.core import columnar, delimited, files
from jaxplan.core.errors import InputError

MAX_ROW_CHARACTERS = 1 << 26
MAX_NESTING = 100
NO_KNOWN_FORM = (
    "not valid JSON, nor a table under a row of column names. "
    "Give JSON, JSON Lines, CSV, Parquet or Arrow."
)

Row = dict[str, Any]
# A row that can't be read is given as its error, if the rows after it still can be.
Rows = Iterator[tuple[str, Row | InputError]]

_BLOCK = 1 << 20
_NOT_SPACE = re.compile(r"\S")
# Bad bytes leave a mark that no text can hold, so that their error can name a line.
_UNDECODED, _MARK_BAD_BYTES = "\udcff", "jaxplan.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda e: (_UNDECODED, cast(UnicodeDecodeError, e).end))
_LONGEST_LITERAL = 16  # A buffer that ends inside `-Infinity` or an escape fails this far back.
_DECODER = json.JSONDecoder()
_NOT_UTF8 = "not UTF-8 text. Save the file as UTF-8."
# How the files start that people mistake for ones that we read.
_OTHER_FORMS = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV in UTF-8",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV in UTF-8",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it with `unzstd`",
    rb"\xfd7zXZ": "compressed with xz. Unpack it with `unxz`",
    rb"BZh\d1AY": "compressed with bzip2. Unpack it with `bunzip2`",
    rb"(?s).{257}ustar *\0": "a tar archive. Unpack it, and give the folder",
    rb"version https://git-lfs": "only a pointer to a file in Git LFS. Run `git lfs pull`",
}


class PlainText(Row):
    """A whole file that is neither JSON nor a table, under the key `text`."""


class Cells(Row):
    """A row of CSV or TSV. Its keys are in snake case, and each value is text, or None if empty."""


class Columns(Row):
    """A row of Parquet or Arrow. At any depth, a null may stand for a key that is absent."""


def read_rows(path: epath.PathLike) -> Iterator[tuple[str, Row]]:
    """Each row after its place, as "file, line n". The first bad one is an error."""
    for where, row in rows_and_errors(path):
        if isinstance(row, InputError):
            raise row
        yield where, row


def rows_and_errors(path: epath.PathLike) -> Rows:
    """Each row after its place, or its error. Text in no form that we know is one `PlainText`."""
    with files.opened(path) as raw:
        stream: Any = io.BufferedReader(cast(Any, raw))
        try:
            if zipped := stream.peek(2)[:2] == b"\x1f\x8b":
                stream = gzip.GzipFile(fileobj=stream)
            start = stream.peek(512)
            for pattern, form in _OTHER_FORMS.items():
                if re.match(pattern, start):
                    raise InputError(f"{path} is {form}.")
            if start.startswith((columnar.PARQUET, columnar.ARROW_FILE, columnar.ARROW_STREAM)):
                # These are read from their end, which a gzip stream can't seek.
                whole = io.BytesIO(stream.read()) if zipped else stream
                yield from _columns(whole, start, path)
            else:
                encoding = json.detect_encoding(start[:4])
                yield from _text_rows(io.TextIOWrapper(stream, encoding, _MARK_BAD_BYTES), path)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise _damaged(path, error) from None


def _columns(stream: IO[bytes], start: bytes, path: epath.PathLike) -> Rows:
    try:
        for number, row in enumerate(columnar.columnar_rows(stream, start), start=1):
            where = f"{path}, row {number}"
            yield where, _beyond_limits(row, where) or Columns(row)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, error) from None


def _text_rows(text: IO[str], path: epath.PathLike) -> Rows:
    start = text.read(_BLOCK)
    if not (header := delimited.find_header(start)):
        yield from _JsonText(start, text, str(path)).rows()
        return
    lines = itertools.chain(io.StringIO(start + text.readline()), text)
    try:
        for line, cells in delimited.table_rows(lines, header, MAX_ROW_CHARACTERS):
            where = f"{path}, line {line}"
            if isinstance(cells, str):
                yield where, InputError(f"{where}: {cells}")
            elif any(_UNDECODED in cell for cell in cells.values() if cell):
                yield where, InputError(f"{where}: {_NOT_UTF8}")
            else:
                yield where, _beyond_limits(cells, where) or Cells(cells)
    except csv.Error as error:
        raise InputError(f"{path}, {error}") from None


def _damaged(path: epath.PathLike, error: Exception) -> InputError:
    return InputError(f"{path} is cut off or damaged ({error}). Copy it again.")


def _beyond_limits(row: Row, where: str) -> InputError | None:
    level: list[Any] = [row]
    characters = 0
    for _ in range(MAX_NESTING):
        inner = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
        characters += sum(len(x) for x in inner if isinstance(x, str))
        if not (level := [x for x in inner if isinstance(x, dict | list)]):
            return _too_long(where) if characters > MAX_ROW_CHARACTERS else None
    return _too_deep(where)


def _too_long(where: str) -> InputError:
    return InputError(f"{where}: the row has over {MAX_ROW_CHARACTERS:,} characters. Split it.")


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: the row is nested over {MAX_NESTING} deep. Flatten or remove it.")


class _JsonText:
    """Feeds `json`'s decoder a row at a time, and keeps count of lines.

    Rows may be on a line each or not, and inside arrays or not. Streaming parsers such as ijson
    refuse the NaN that Python writes, name no line, and can't go on after a bad row.
    """

    def __init__(self, start: str, text: IO[str], name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._at, self._line, self._column = start, 0, 1, 0

    def rows(self) -> Rows:
        if self._next_character() not in "[{" and "\n{" not in self._buffer:
            where = self._where()
            while self._read_more():
                if len(self._buffer) > MAX_ROW_CHARACTERS:
                    raise InputError(f"{where}: {NO_KNOWN_FORM}")
            yield where, PlainText(text=self._buffer[self._at :])
            return
        while character := self._next_character():
            if character == "[" and self._opens_rows():
                yield from self._array()
                continue
            where = self._where()
            try:
                yield where, self._value(where)
            except InputError as error:
                yield where, error
                self._skip_to_next_object()

    def _opens_rows(self) -> bool:
        """Whether the bracket here opens an array of rows, and not a log's line, as in `[INFO]`."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at + 1)):
            if not self._read_more():
                return True
        return not found.group().isupper()

    def _array(self) -> Rows:
        """Yields an array's rows. A broken one ends the file, since the next can't be found."""
        self._advance(self._at + 1)
        count = 0
        while (character := self._next_character()) != "]":
            if not character:
                raise InputError(f"{self._where()}: the array is cut off. Copy the file again.")
            if character == ",":
                self._advance(self._at + 1)
                continue
            count += 1
            where = f"{self._where()}, row {count}"
            yield where, self._value(where)
        self._advance(self._at + 1)

    def _value(self, where: str) -> Row | InputError:
        """Reads the next row. If its end can't be found, this raises and does not move."""
        value, end = self._decode(where)
        source = self._buffer[self._at : end]
        self._advance(end)
        if not isinstance(value, dict):
            found = "null" if value is None else f"a {type(value).__name__}"
            return InputError(f"{where}: expected a JSON object, but found {found}.")
        if _UNDECODED in source:
            return InputError(f"{where}: {_NOT_UTF8}")
        if len(source) > MAX_ROW_CHARACTERS:
            return _too_long(where)
        shallow = source.count("[") + source.count("{") <= MAX_NESTING
        return value if shallow else _beyond_limits(value, where) or value

    def _decode(self, where: str) -> tuple[Any, int]:
        while True:
            try:
                return _DECODER.raw_decode(self._buffer, self._at)
            except RecursionError:
                raise _too_deep(where) from None
            except ValueError as error:
                cause, position = getattr(error, "msg", str(error)), getattr(error, "pos", -_BLOCK)
            if "Unterminated" in cause or position >= len(self._buffer) - _LONGEST_LITERAL:
                if len(self._buffer) - self._at > MAX_ROW_CHARACTERS:
                    raise _too_long(where)
                if self._read_more():
                    continue
                if "Unterminated" in cause or not self._buffer[position:].strip():
                    cause = "the file is cut off in this row"
            # On the line after its start, the fault of a row may only be that it ended too soon.
            if (below := self._buffer.count("\n", self._at, max(position, 0))) > 1:
                cause = f"{cause.removesuffix(' at')}, on line {self._line + below}"
            raise InputError(f"{where}: not valid JSON ({cause}). Mend or remove it.")

    def _skip_to_next_object(self) -> None:
        """Skips the rest of a bad row: its line, and any lines below that are indented further."""
        indent = self._column
        next_row = re.compile(rf"\n(?=[ \t]{{0,{indent}}}[^\s\]}}])")
        while not (found := next_row.search(self._buffer, self._at)):
            self._advance(max(self._at, len(self._buffer) - 1 - indent))
            if not self._read_more():
                self._advance(len(self._buffer))
                return
        self._advance(found.end())

    def _next_character(self) -> str:
        """Moves past white space. Gives "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._advance(len(self._buffer))
            if not self._read_more():
                return ""
        self._advance(found.start())
        if found.group() == "\ufeff":  # Files joined by `cat` keep their byte-order marks.
            self._advance(found.end())
            return self._next_character()
        return found.group()

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long row is parsed only a few times."""
        held = self._buffer[self._at :]
        if more := self._text.read(max(_BLOCK, len(held))):
            self._buffer, self._at = held + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        newline = self._buffer.rfind("\n", self._at, to)
        self._column = self._column + to - self._at if newline < 0 else to - newline - 1
        self._at = to

    def _where(self) -> str:
        return f"{self._name}, line {self._line}"
