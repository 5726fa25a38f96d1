"""Reads a row's values alike, whether JSON, a spreadsheet or an Arrow table stored them."""

import ast
import json
import math
import re
from collections.abc import Iterable
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.rows import Cells, Columns, Row
from jaxplan.core.spelling import snake_case

_OPENS_TURNS = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content)["']\s*:""")
_SETTINGS = ("on", "off", "true", "false", "yes", "no", "none", "auto", "low", "medium", "high")


def filled(row: Row) -> Row:
    """The keys that have a value, in snake case. In a table, every row has every column."""
    values = _without_nulls(row) if isinstance(row, Columns) else row
    given = {key: value for key, value in values.items() if not _is_null(value)}
    # Of "Output" and "output", the one that is spelled as we spell it counts.
    given = {snake_case(key): given.get(snake_case(key), value) for key, value in given.items()}
    if not isinstance(row, Cells):
        return given
    return {key: _cell(key, text) for key, text in given.items() if text != ""}


def decoded(value: Any) -> Any:
    """The list or object that text spells, in JSON or as pandas saves it. Otherwise, the value."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        try:
            return json.loads(value)
        except ValueError:
            # NumPy prints an array's objects with no comma between them.
            literal = value.strip().replace("}\n {", "}, {")
            return json.loads(json.dumps(ast.literal_eval(literal)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value


def listed(value: Any) -> list[Any]:
    """A list's items, where a lone item may stand for a list of one."""
    return value if isinstance(value, list) else [value]


def holds_turns(value: Any) -> bool:
    """Whether this looks like a turn, or a list of them."""
    match listed(value):
        case [dict(first), *_]:
            keys = set(map(snake_case, first))
            said = keys & {"content", "value", "text", "tool_calls", "function_call"}
            return bool(said and keys & {"role", "from"})
    return False


def present(row: Row, keys: Iterable[str]) -> list[str]:
    """Those of the keys whose value is not empty."""
    return [key for key in keys if key in row and decoded(row[key]) not in (None, "", [], {})]


def substantial(row: Row, keys: Iterable[str]) -> list[str]:
    """Those of the keys that hold more than a count or a setting, as `"reasoning": "on"` does."""
    words = {key: str(row[key]).lower() for key in present(row, keys)}
    return [key for key, word in words.items() if not (word in _SETTINGS or word.isdecimal())]


def objects_in(row: Row) -> list[str]:
    """The keys that hold an object or a list of them, which is more than an id or a flag."""
    return [key for key in present(row, row) if isinstance(listed(decoded(row[key]))[0], dict)]


def first_of(row: Row, keys: Iterable[str], default: Any = None) -> Any:
    return next((row[key] for key in keys if row.get(key) is not None), default)


def text_of(row: Any, key: str) -> str:
    value = row.get(key) if isinstance(row, dict) else None
    if not isinstance(value, str):
        raise InputError(f'"{key}" must be text, and is {"null" if value is None else "not"}.')
    return value


def _cell(key: str, text: str) -> Any:
    """Decodes a cell that holds turns. Any other JSON may be an answer, and stays text."""
    if isinstance(value := decoded(text), str) and _OPENS_TURNS.match(text):
        raise InputError(
            f'"{key}" holds turns that are cut off or are not JSON. Save the data as JSON Lines, '
            "for example with `to_json`."
        )
    return value if holds_turns(value) else text


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _without_nulls(value: Any) -> Any:
    """Drops nulls at any depth, since Arrow gives each object the keys of all in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
