"""Turns rows into examples. A row's layout is told from its keys, and other keys are ignored."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Pair
from jaxplan.core.rows import PlainText, Row, Rows
from jaxplan.data.layouts import chats, episodes, knowagent, webshop_logs
from jaxplan.data.layouts.marks import MarkedBadError

__all__ = ["MarkedBadError", "Record", "parse_example", "parse_rows"]

Record = Conversation | Pair

# The first layout whose keys a row has is the row's.
_LAYOUTS: tuple[tuple[set[str], Callable[[Row], Record]], ...] = (
    ({"chosen"}, chats.pair),
    ({"rejected"}, chats.pair),
    ({"messages"}, chats.conversation),
    ({"conversations"}, chats.conversation),
    ({"prompt", "completion"}, chats.completion),
    ({"steps", "opening"}, webshop_logs.scripted_episode),
    ({"steps", "task"}, episodes.stored_episode),
    ({"traj"}, knowagent.trajectory),
    ({"prompt", "question"}, knowagent.trajectory),
    ({"output"}, knowagent.input_and_output),
)
_TASK_KEYS = ("task", "game_file", "name", "goal_index")
_VERDICT_KEYS = ("success", "result", "correct")


def parse_rows(rows: Rows, field: str | None = None) -> Iterator[Record | InputError]:
    """An example for each row, or its error. A log may have many in one row, or one in many."""
    for is_page_view, run in itertools.groupby(rows, lambda r: webshop_logs.is_page_view(r[1])):
        for where, row in webshop_logs.sessions(run) if is_page_view else run:
            if isinstance(row, InputError):
                yield row
            elif isinstance(row, PlainText):
                yield from parse_rows(webshop_logs.react_episodes(row["text"], where))
            else:
                try:
                    yield parse_example(row, where, field)
                except InputError as error:
                    yield error


def parse_example(row: Row, where: str, field: str | None = None) -> Record:
    """The example in a row. `field` is the key that holds its messages, if that is unusual."""
    # In Parquet every row has every column, so a null stands for a key that is absent.
    given = {key: value for key, value in row.items() if value is not None}
    try:
        if field:
            if field not in given:
                raise InputError(
                    f'it has no "{field}", which --field names. It has {sorted(given)}.'
                )
            given["messages"] = given.pop(field)
        record = _layout(given, row)(given)
        chats.check(record)
    except InputError as error:
        raise type(error)(f"{where}: {error}") from None
    tasks = [str(given[key]) for key in _TASK_KEYS if isinstance(given.get(key), str | int)]
    task = tasks[0].encode(errors="replace").decode() if tasks else None
    record = dataclasses.replace(record, source=where, task=task)
    if isinstance(record, Conversation):
        return dataclasses.replace(record, success=_verdict(given))
    return record


def _layout(given: Row, row: Row) -> Callable[[Row], Record]:
    sides = (given.get(key) for key in ("chosen", "rejected"))
    if given.get("messages") and not all(isinstance(side, str | list | dict) for side in sides):
        return chats.conversation
    for keys, parse in _LAYOUTS:
        if keys <= given.keys():
            return parse
    if "all_rules" in given or "rules" in given:
        raise InputError("these are rules, not examples. Give them as --config.eval.knowledge.")
    if nulls := [key for key in row if key not in given and any(key in k for k, _ in _LAYOUTS)]:
        raise InputError(f'"{nulls[0]}" is null. Fill it in, or remove the row.')
    raise InputError(
        'a row needs "messages", "conversations", "chosen" and "rejected", "steps", "traj" or '
        f'"output". This one has {sorted(row)}.'
    )


def _verdict(row: Row) -> bool | None:
    for key in _VERDICT_KEYS:
        if isinstance(row.get(key), int):
            return bool(row[key])
    return row["reward"] >= 1 if isinstance(row.get("reward"), int | float) else None
