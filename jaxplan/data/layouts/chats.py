"""Chats and pairs, as TRL, ShareGPT, ETO and KnowSelf lay them out."""

import itertools
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message, Pair, Role
from jaxplan.core.rows import Row
from jaxplan.data.layouts.marks import MarkedBadError

Turns = tuple[Message, ...]

_ROLES: dict[str, Role] = {
    "system": "system",
    "user": "user",
    "human": "user",
    "observation": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
}


def conversation(row: Row) -> Conversation:
    if "messages" not in row:
        return Conversation(with_system(row, _turns(row, "conversations")))
    messages = _turns(row, "messages")
    if isinstance(row.get("conversations"), list) and _turns(row, "conversations") != messages:
        raise InputError('"messages" and "conversations" differ. Remove one of them.')
    return Conversation(with_system(row, messages))


def completion(row: Row) -> Conversation:
    """Only the completion is learned, whatever turns the prompt has."""
    if row.get("label") is False:
        raise MarkedBadError('its "label" is false, so it is not to be imitated.')
    prompt = with_system(row, tuple(map(unlearned, _turns(row, "prompt", "user"))))
    return Conversation(prompt + _turns(row, "completion", "assistant"))


def pair(row: Row) -> Pair:
    if missing := [key for key in ("chosen", "rejected") if key not in row]:
        raise InputError(f'"{missing[0]}" is null or missing, and a pair needs both sides.')
    chosen, rejected = (_turns(row, key, "assistant") for key in ("chosen", "rejected"))
    key = next((key for key in ("prompt", "conversations", "messages") if key in row), None)
    prompt = _turns(row, key, "user") if key else ()
    if key == "messages" and prompt == chosen:
        prompt = ()
    alike = itertools.takewhile(
        lambda both: both[0] == both[1], zip(chosen, rejected, strict=False)
    )
    shared = tuple(message for message, _ in alike)
    # Where the sides are whole chats, the prompt is absent or says again what they start with.
    asked = tuple(message for message in shared if message.role != "system")
    repeated = prompt in (shared[: len(prompt)], asked[:1])
    if not prompt or repeated:
        ends = [n + 1 for n, message in enumerate(shared) if message.role != "assistant"]
        prompt = shared[: max(ends, default=0)]
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    if not prompt:
        raise InputError('it has no "prompt", and its sides don\'t start with the same user turn.')
    return Pair(with_system(row, prompt), chosen, rejected)


def check(record: Conversation | Pair) -> None:
    if isinstance(record, Conversation):
        sides = {"it": record.messages}
    elif record.chosen == record.rejected:
        raise InputError("chosen and rejected are the same. Remove the row.")
    else:
        sides = {'"chosen"': record.chosen, '"rejected"': record.rejected}
    for name, messages in sides.items():
        if not any(message.role == "assistant" for message in messages):
            raise InputError(f"{name} has no assistant turn, so nothing would be learned.")
    if record.messages[0].role == "assistant":
        raise InputError("the first turn is the assistant's. Put a user turn before it.")
    for number, message in enumerate(record.messages, start=1):
        try:
            message.content.encode()
        except UnicodeEncodeError:
            raise InputError(f"turn {number} holds half of a surrogate pair. Remove it.") from None


def unlearned(message: Message) -> Message:
    if message.role != "assistant":
        return message
    return Message(message.role, message.content, ((0, len(message.content)),))


def text_of(row: Any, key: str) -> str:
    value = row.get(key) if isinstance(row, dict) else None
    if not isinstance(value, str):
        raise InputError(f'"{key}" must be text, and is {"null" if value is None else "not"}.')
    return value


def with_system(row: Row, turns: Turns) -> Turns:
    """ShareGPT, Alpaca and some chat APIs keep the system turn beside the others."""
    if not row.get("system") or (turns and turns[0].role == "system"):
        return turns
    return (Message("system", text_of(row, "system")), *turns)


def _turns(row: Row, key: str, role_of_text: Role | None = None) -> Turns:
    value = row[key]
    if role_of_text and isinstance(value, str):
        return (Message(role_of_text, value),)
    if role_of_text and isinstance(value, dict):
        value = [value]
    if not isinstance(value, list):
        raise InputError(f'"{key}" must be a list of {{"role", "content"}} objects.')
    return tuple(_turn(turn, f'turn {n} of "{key}"') for n, turn in enumerate(value, start=1))


def _turn(turn: Any, where: str) -> Message:
    if not isinstance(turn, dict):
        raise InputError(f'{where} must be an object with a "role" and a "content".')
    name, content = (
        _one_of(turn, keys, where) for keys in (("role", "from"), ("content", "value"))
    )
    if not (role := _ROLES.get(str(name).strip().lower())):
        raise InputError(f"{where} has the role {name!r}. Use one of {', '.join(_ROLES)}.")
    if key := next(filter(turn.get, ("tool_calls", "reasoning_content")), None):
        raise InputError(f'{where} has "{key}", which would be lost. Write it in the content.')
    text, spans = _content(content, where), turn.get("unscored") or []
    if not isinstance(spans, list) or not all(_is_span(span, len(text)) for span in spans):
        raise InputError(f'{where}: "unscored" must list [start, end] ranges inside the content.')
    message = Message(role, text, tuple((start, end) for start, end in spans))
    return unlearned(message) if 0 in (turn.get("loss"), turn.get("weight")) else message


def _one_of(turn: Row, keys: tuple[str, str], where: str) -> Any:
    if not (values := [turn[key] for key in keys if turn.get(key) is not None]):
        raise InputError(f'{where} has no "{keys[0]}", or it is null. Fill it in.')
    if len({_ROLES.get(str(value).lower(), str(value)) for value in values}) > 1:
        raise InputError(f'{where} has a "{keys[0]}" and a "{keys[1]}" that differ. Remove one.')
    return values[0]


def _content(content: Any, where: str) -> str:
    """Text, or a list of parts that are all text."""
    text = ""
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(words) | {"text": str(words)}:
                text += words
            case _:
                raise InputError(f"{where} holds something other than text. Remove that part.")
    return text


def _is_span(span: Any, length: int) -> bool:
    match span:
        case [int(start), int(end)]:
            return 0 <= start <= end <= length
    return False
