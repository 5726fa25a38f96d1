"""Turns rows into examples. A row's keys tell its layout, as docs/reference/data.md lists them."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message, Pair
from jaxplan.core.rows import PlainText, Row, Rows
from jaxplan.core.spelling import snake_case
from jaxplan.data.layouts import (
    chats,
    episodes,
    marks,
    pairs,
    tool_calls,
    transcripts,
    webshop_logs,
)
from jaxplan.data.layouts.marks import MarkedBadError
from jaxplan.data.layouts.values import decoded, filled, holds_turns, listed

__all__ = ["MarkedBadError", "Record", "parse_example", "parse_rows"]

Record = Conversation | Pair

_TASK_KEYS = ("task", "game_file", "name", "goal_index", "task_id")
_SIDE_KEYS = pairs.CHOSEN_KEYS + pairs.REJECTED_KEYS
_TEXT_KEYS = chats.QUESTION_KEYS + chats.ANSWER_KEYS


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
    try:
        given = _with_messages(filled(row), field) if field else _with_request(filled(row))
        record = _record(given, row)
    except InputError as error:
        raise type(error)(f"{where}: {error}") from None
    tasks = [str(given[key]) for key in _TASK_KEYS if isinstance(given.get(key), str | int)]
    task = tasks[0].encode(errors="replace").decode() if tasks else None
    return dataclasses.replace(record, source=where, task=task)


def _with_messages(row: Row, field: str) -> Row:
    key = snake_case(field)
    if not isinstance(turns := decoded(row.get(key)), list):
        fix = _field_advice(row) or f"This row has {sorted(row)}."
        raise InputError(f'--field names "{field}", and that holds no list of messages. {fix}')
    others = (key, *chats.CHAT_KEYS, *(_SIDE_KEYS if key in _SIDE_KEYS else ()))
    return {name: value for name, value in row.items() if name not in others} | {"messages": turns}


def _with_request(row: Row) -> Row:
    """Lifts the messages and tools out of `input`, where OpenAI's pairs keep them."""
    if isinstance(request := decoded(row.get("input")), dict) and "messages" in request:
        is_request = holds_turns(request["messages"]) and "preferred_output" in row
        return row | {"input": ""} | filled(request) if is_request else row
    return row


def _record(given: Row, row: Row) -> Record:
    parse = _layout(given, row)
    marked = {k: v for k, v in given.items() if parse is not pairs.pair or k not in _SIDE_KEYS}
    if key := marks.against(marked):
        raise MarkedBadError(
            f'its "{key}" is {marks.shown(given[key])}, so it is not to be imitated.'
        )
    record, tools = parse(given), tool_calls.schemas_of(given)
    if isinstance(record, Pair):
        record = dataclasses.replace(record, prompt=chats.opened(given, record.prompt), tools=tools)
    else:
        messages = chats.opened(given, record.messages)
        record = Conversation(messages, success=marks.verdict(given), tools=tools)
    _check(record, given)
    return record


def _layout(given: Row, row: Row) -> Callable[[Row], Record]:
    if pairs.side_keys(given):
        return pairs.pair
    if chats.chat_keys(given):
        return chats.conversation
    if not (advice := _field_advice(given)):
        if {"steps", "opening"} <= given.keys():
            return webshop_logs.scripted_episode
        if {"steps", "task"} <= given.keys():
            return episodes.stored_episode
        if transcripts.is_trajectory(given):
            return transcripts.trajectory
        if given.keys() & chats.ANSWER_KEYS:
            return chats.answered
    if "all_rules" in given or "rules" in given:
        raise InputError("these are rules, not examples. Give them as --config.eval.knowledge.")
    needed = (*chats.CHAT_KEYS, *_SIDE_KEYS, *chats.ANSWER_KEYS, "steps")
    if not advice and (nulls := [key for key in row if key not in given and key in needed]):
        raise InputError(f'"{nulls[0]}" is null or empty. Fill it in, or remove the row.')
    if not advice and given.keys() & {"text", "segments"}:
        advice = "jaxplan trains on chats, so split the text into a prompt and its completion."
    raise InputError(
        'a row needs "messages", "prompt" and "completion", "chosen" and "rejected", or another '
        f"layout of docs/reference/data.md. This one has {sorted(row)}. {advice}".rstrip()
    )


def _field_advice(row: Row) -> str:
    """Advises `--field` if a key holds turns that no layout would read."""
    is_answered = row.keys() & chats.ANSWER_KEYS and row.keys() & chats.QUESTION_KEYS
    for key, value in row.items():
        is_read = is_answered and key in (*_TEXT_KEYS, "history")
        if not is_read and isinstance(turns := decoded(value), list) and holds_turns(turns):
            return f'"{key}" seems to hold the messages: give --field {key}.'
    return ""


def _check(record: Record, row: Row) -> None:
    if isinstance(record, Conversation):
        sides = {"it": record.messages}
    elif record.chosen == record.rejected:
        raise InputError("chosen and rejected are the same. Remove the row.")
    else:
        sides = {'"chosen"': record.chosen, '"rejected"': record.rejected}
    for name, messages in sides.items():
        if not any(message.role == "assistant" for message in messages):
            raise InputError(f"{name} has no assistant turn, so nothing would be learned.")
    if not any(message.role == "assistant" for message in record.messages[1:]):
        raise InputError("the first turn is the assistant's only one. Put a user turn before it.")
    texts = {
        f"turn {n}": message.to_json()
        for n, message in enumerate(record.messages, start=1)
        if message.tool_calls or not all(map(str.isascii, _texts_in(message)))
    }
    for name, value in (texts | {'"tools"': record.tools}).items():
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InputError(f"{name} holds half of a surrogate pair. Remove it.") from None
        except TypeError as error:
            raise InputError(f"{name} holds a value that is not JSON ({error}).") from None
    for name, messages in sides.items():
        if not any(message.is_learned for message in messages) and not _has_ranges(row):
            raise MarkedBadError(f"{name} has no turn that is to be learned.")


def _texts_in(message: Message) -> tuple[str, ...]:
    return message.content, message.reasoning, message.name, message.tool_call_id


def _has_ranges(row: Row) -> bool:
    """Whether a turn has `unscored` ranges. If those cover a whole row, training reports it."""
    turns = (turn for value in row.values() for turn in listed(value))
    return any(isinstance(turn, dict) and turn.get("unscored") for turn in turns)
