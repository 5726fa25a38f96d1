"""Reads CSV and TSV as spreadsheets save them, and as people type them."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxplan.core.decoration import FENCE
from jaxplan.core.spelling import snake_case

_DELIMITERS = "\t;,|"
_MOST_TITLE_LINES = 20
_JSON = re.compile(r'\[?\s*\{\s*("|$)|\[\s*("|$)')
_WORD, _WORDS = re.compile(r"[^\W\d]\w{0,39}"), re.compile(r"[^\W\d][\w .-]{0,39}")


@dataclasses.dataclass(frozen=True)
class Header:
    """The line that names a table's columns, counted from 1, and how it separates them."""

    line: int
    delimiter: str
    is_spaced: bool = False


def find_header(start: str) -> Header | None:
    """The header in the start of a text, below any title. None if the text is no table."""
    lines = [line.strip(" ") for line in start.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]]
    # A line of prose just above JSON is no header, whatever commas it has.
    json_starts = next((n for n, line in enumerate(lines) if _JSON.match(line)), None)
    candidates = lines if json_starts is None else lines[:json_starts][:-1]
    # A title may have commas too, so names of one word are looked for first.
    for name in (_WORD, _WORDS):
        for (number, line), delimiter in itertools.product(enumerate(candidates, 1), _DELIMITERS):
            if sum(bool(name.fullmatch(cell.strip(' "'))) for cell in line.split(delimiter)) > 1:
                return Header(number, delimiter, f"{delimiter} " in line)
    for number, (line, below) in enumerate(itertools.pairwise(candidates), 1):
        # One column of lists, which pandas puts after a column of numbers that has no name.
        if _WORDS.fullmatch(line.strip('",')) and re.match(r'(\d+,)?"\[', below):
            return Header(number, ",")
    return None


def table_rows(
    lines: Iterable[str], header: Header, longest_cell: int
) -> Iterator[tuple[int, dict[str, str | None] | str]]:
    """Each row's first line, with its cells by column or with what is wrong with it.

    An empty cell is None. Raises `csv.Error`, with the line, if a row's end can't be found.
    """
    csv.field_size_limit(max(longest_cell, csv.field_size_limit()))
    records = _records(itertools.islice(lines, header.line - 1, None), header)
    names = list(map(_name, next(records)[1]))
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise csv.Error(f'line {header.line}: two columns are named "{twice}". Rename one.')
    width = max(number for number, name in enumerate(names, 1) if name)
    for line, cells in records:
        if any(map(str.strip, cells[width:])):
            yield (
                line,
                f"it has more cells than the {width} that line {header.line} names. Name every "
                f"column, and put a cell in double quotes if it holds {header.delimiter!r}.",
            )
        # Files joined by `cat` repeat their header, and one pasted from a chat ends with a fence.
        elif any(map(str.strip, cells)) and list(map(_name, cells)) != names and cells != [FENCE]:
            named = itertools.zip_longest(names, cells[:width], fillvalue="")
            yield line, {name: cell if cell.strip() else None for name, cell in named if name}


def _records(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True
    )
    line = header.line
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num
    except csv.Error as error:
        raise csv.Error(
            f"line {line}: not valid CSV ({error}). A cell that starts with a double quote must "
            "end with one, and must double each one inside."
        ) from None


def _name(cell: str) -> str:
    return snake_case(cell.strip("\ufeff"))
