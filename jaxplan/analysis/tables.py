"""Tables of results, and their forms as text. No name or answer in a cell can become markup."""

import csv
import dataclasses
import io
import re
from collections.abc import Mapping, Sequence

from jaxplan.analysis.estimates import Estimate

Cell = str | float | Estimate | None

_MARKDOWN = re.compile(r"[\\`*\[\]|~$!#:@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After the end of a row, these would be read as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


@dataclasses.dataclass(frozen=True)
class Table:
    """One table of a report. A column in `formats` holds figures, and any other holds text."""

    name: str
    title: str
    rows: Sequence[Mapping[str, Cell]]
    formats: Mapping[str, str]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def texts(self) -> list[list[str]]:
        """The headings, and then each row."""
        columns = self.columns
        cells = ([self._text(c, row.get(c)) for c in columns] for row in self.rows)
        return [[_one_line(text) for text in line] for line in (columns, *cells)]

    def records(self) -> list[dict[str, str | float | None]]:
        """Returns the rows unrounded, with an interval's ends in columns of their own."""
        flat: list[dict[str, str | float | None]] = [{} for _ in self.rows]
        for row, record in zip(self.rows, flat, strict=True):
            for column, cell in row.items():
                if isinstance(cell, Estimate):
                    record |= zip((column, f"{column} low", f"{column} high"), cell, strict=True)
                else:
                    record[column] = cell
        return flat

    def _text(self, column: str, cell: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return cell or ""
        value, low, high = cell if isinstance(cell, Estimate) else Estimate(cell)
        form = self.formats[column]
        return f"{value:{form}}" + ("" if low == high else f" ({low:{form}} to {high:{form}})")


def as_markdown(table: Table) -> str:
    lines = [
        [_MARKDOWN.sub(r"\\\g<0>", text).translate(_ENTITIES) for text in line]
        for line in table.texts()
    ]
    lines.insert(1, ["--:" if column in table.formats else "---" for column in table.columns])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package."""
    heading, *rows = (
        " & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in table.texts()
    )
    sides = "".join("r" if column in table.formats else "l" for column in table.columns)
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", heading, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_csv(table: Table) -> str:
    records, file = table.records(), io.StringIO()
    columns = list(dict.fromkeys(column for record in records for column in record))
    writer = csv.writer(file)
    writer.writerow(map(_no_formula, columns))
    writer.writerows([_no_formula(record.get(column)) for column in columns] for record in records)
    return file.getvalue()


EXPORTS = {"md": as_markdown, "csv": as_csv, "tex": as_latex}


def _no_formula(cell: object) -> object:
    """A spreadsheet runs a text that starts like a formula, unless an apostrophe comes first."""
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_risky else cell


def _one_line(text: str) -> str:
    return " ".join("".join(sign if sign.isprintable() else " " for sign in text).split())
