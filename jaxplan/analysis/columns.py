"""The columns that a method adds to the tables of results."""

import dataclasses
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from jaxplan.core.errors import InputError


@dataclasses.dataclass(frozen=True)
class Column:
    """Shows a value from the rows of `results.json`, in the terminal and in the report.

    `key` is a dotted path into a row, such as "counts.lookups". With a `format`, such as ".1%",
    the value is a figure in the table, averaged over seeds. Without one it is text, listed under
    the table. A column holds no code, so that a workdir can store it.
    """

    name: str
    key: str
    format: str = ""

    def __post_init__(self) -> None:
        if not (self.name and self.key and all(isinstance(v, str) for v in vars(self).values())):
            raise InputError(f"{self} must have a name and a key, and hold only strings.")
        try:
            format(0.5, self.format)
        except ValueError:
            raise InputError(f'{self} needs the format of a float, such as ".0f".') from None

    def value(self, row: Mapping[str, Any]) -> Any:
        """The row's value, or None if it has none."""
        found: Any = row
        for part in self.key.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        return found

    def mean(self, rows: Iterable[Mapping[str, Any]]) -> float | None:
        """The mean over the rows that have a value, or None if none has."""
        values = [value for row in rows if (value := self.value(row)) is not None]
        for value in values:
            if not isinstance(value, int | float):
                raise InputError(f"{self} found {value!r}, which is no number. Drop its format.")
        return statistics.fmean(values) if values else None


def stored_columns(stored: Any, where: object) -> list[Column]:
    """Reads a list of columns that `dataclasses.asdict` wrote to the file `where`."""
    try:
        return [Column(**fields) for fields in stored]
    except TypeError:
        wanted = 'a list of objects with a "name", a "key" and perhaps a "format"'
        raise InputError(f"The columns in {where} must be {wanted}, not {stored!r}.") from None
    except InputError as error:
        raise InputError(f"In {where}, {error}") from None


def figure_columns(
    columns: Iterable[Column], rows: Sequence[Mapping[str, Any]], taken: Collection[str]
) -> dict[str, Column]:
    """The columns of figures that some row fills, by heading. A taken name gets its key added."""
    headed: dict[str, Column] = {}
    for column in dict.fromkeys(columns):
        if column.format and column.mean(rows) is not None:
            is_taken = column.name in taken or column.name in headed
            headed[f"{column.name} ({column.key})" if is_taken else column.name] = column
    return headed
