"""A list of turns as messages, whichever library's spelling of roles, parts and calls it has."""

import dataclasses
from typing import Any

from jaxplan.core import markup
from jaxplan.core.errors import InputError
from jaxplan.core.records import Message, Role, ToolCall
from jaxplan.core.rows import Row
from jaxplan.core.tools import as_json
from jaxplan.data.layouts import marks, tool_calls
from jaxplan.data.layouts.values import (
    decoded,
    filled,
    first_of,
    holds_turns,
    listed,
    objects_in,
    present,
)

Turns = tuple[Message, ...]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")
_MEDIA = ("image", "image_url", "audio", "audio_url", "input_audio", "video", "video_url")
MEDIA_KEYS = (*_MEDIA, "images", "audios", "videos", "image_urls", "image_path", "rejected_images")

_CALLERS = ("function_call", "tool_call")
# These answer a tool call if one comes before them. After an action in text, they are the user's.
_OBSERVERS = ("observation", "observations", "environment")
_SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter", *_OBSERVERS),
    "assistant": ("assistant", "gpt", "chatgpt", "ai", "model", "bot", *_CALLERS),
    "tool": ("tool", "function", "tool_response", "function_response", "tool_result", "ipython"),
}
_ROLES = {name: role for role, names in _SPELLINGS.items() for name in names}
_PLAIN_KEYS = {"role", "from", "content", "value"}
_READ_KEYS = {*_PLAIN_KEYS, *REASONING_KEYS, "train_detail", "training_detail"}
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")


def turns_of(row: Row, key: str, role_of_text: Role | None = None) -> Turns:
    """The messages under a key. With a `role_of_text`, it may hold text or one turn instead."""
    value = row[key]
    if role_of_text and not (holds_turns(value) or value == []):
        if sum(isinstance(item, str) for item in listed(value)) > 1:
            raise InputError(f'"{key}" lists several texts. Join them, or keep one.')
        value = [{"role": role_of_text, "content": value}]
    elif not isinstance(value := listed(value) if role_of_text else decoded(value), list):
        raise InputError(f'"{key}" must be a list of {{"role", "content"}} objects, in valid JSON.')
    messages: list[Message] = []
    for number, turn in enumerate(value, start=1):
        if _is_plain(turn):  # Most turns are no more, and a file may have millions.
            messages.append(Message(turn["role"], turn["content"]))
            continue
        try:
            for each in _exchange(turn):
                _add(messages, each)
        except InputError as error:
            where = f'turn {number} of "{key}"' if role_of_text is None or value[1:] else f'"{key}"'
            raise InputError(f"{where}: {error}") from None
    return tuple(messages)


def _is_plain(turn: Any) -> bool:
    is_pair = type(turn) is dict and len(turn) == 2 and isinstance(turn.get("content"), str)
    return is_pair and turn.get("role") in ("user", "assistant", "system")


def _exchange(turn: Any) -> list[Row]:
    """Splits an item that holds a question and its answer, as in Alpaca's history, into turns."""
    turn = filled(turn) if isinstance(turn, dict) else turn
    match turn:
        case [str(asked), str(answer)]:
            return [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        case {"human": asked, "assistant": answer}:
            system = [{"role": "system", "content": turn["system"]}] if turn.get("system") else []
            asking = {"role": "user", "content": asked}
            return [*system, asking, turn | {"role": "assistant", "content": answer}]
        case dict():
            return [turn]
    raise InputError('it must be an object with a "role" and a "content".')


def _add(messages: list[Message], turn: Row) -> None:
    last = messages[-1] if messages else Message("user", "")
    role, spelling = _role(turn)
    if spelling in _OBSERVERS and (last.tool_calls or last.role == "tool"):
        role = "tool"
    if keys := present(turn, MEDIA_KEYS):
        raise InputError(f'it has "{keys[0]}", and jaxplan trains on text alone. Remove the row.')
    if keys := present(turn, tool_calls.SCHEMA_KEYS):
        raise InputError(f'it has "{keys[0]}". Move that out of the turn, to the row.')
    if spelling not in _CALLERS:
        messages += _messages(turn, role)
        return
    *_, call = _messages(turn, role, is_call=True)
    if last.role != "assistant":
        messages.append(call)
        return
    # ms-swift gives a turn's text, and each of its calls, a line of its own.
    calls = last.tool_calls + call.tool_calls
    whole = dataclasses.replace(
        last,
        content=last.content + call.content,
        reasoning=last.reasoning + call.reasoning,
        tool_calls=calls,
    )
    messages[-1] = whole if last.is_learned and call.is_learned else whole.unlearned()


def _role(turn: Row) -> tuple[Role, str]:
    names = [str(turn[key]).strip().lower() for key in present(turn, ("role", "from"))]
    if not names:
        raise InputError('it has no "role", or that is null. Fill it in.')
    if len({_ROLES.get(name, name) for name in names}) > 1:
        raise InputError('its "role" and its "from" differ. Remove one.')
    if names[0] not in _ROLES:
        raise InputError(f"it has the role {names[0]!r}. Use one of {', '.join(_SPELLINGS)}.")
    return _ROLES[names[0]], names[0]


def _messages(turn: Row, role: Role, *, is_call: bool = False) -> list[Message]:
    """The turn's message, after those of any tools' results that it holds."""
    content = _content(turn)
    if isinstance(content, str) and turn.keys() <= _PLAIN_KEYS and not is_call:
        return [Message(role, content)]
    said = _Said(is_assistants=role == "assistant")
    for key in present(turn, REASONING_KEYS)[:1]:
        for part in () if _is_quoted(key, turn[key], content) else listed(turn[key]):
            said.add(part, is_reasoning=True)
    for key in present(turn, tool_calls.CALL_KEYS)[:1]:
        said.add_calls(turn[key])
    if content is None and not (said.calls or said.reasoning or role == "tool"):
        raise InputError('it has no "content", or that is null. Fill it in.')
    if is_call and not said.calls:
        text = content if isinstance(content, str) else as_json(content)
        content, said.calls = tool_calls.split_calls(text)
    for part in (
        _result_parts(content) if role == "tool" else listed("" if content is None else content)
    ):
        said.add(part)
    if role != "assistant" and (said.calls or said.reasoning):
        raise InputError(
            "it has tool calls or reasoning, which only the assistant's turn can have."
        )
    if said.results and not (said.text or said.calls):
        return said.results
    spans = marks.unscored_in(turn, len(said.text))
    message = Message(
        role,
        said.text,
        marks.joined([*spans, *said.unscored]) if said.unscored else spans,
        reasoning=said.reasoning,
        tool_calls=said.calls,
        tool_call_id=str(first_of(turn, ("tool_call_id", "call_id"), "")) if role == "tool" else "",
        name=str(turn.get("name") or ""),
    )
    is_barred = role == "assistant" and (said.is_barred or not marks.allows(turn))
    is_empty = role == "assistant" and not (said.text or said.calls)
    if is_empty and not is_barred and (lost := set(objects_in(turn)) - _READ_KEYS):
        raise InputError(
            f'it says nothing, and its "{min(lost)}" would be lost. Move what it says to '
            '"content" or "tool_calls", or remove the turn.'
        )
    return [*said.results, message.unlearned() if is_barred else message]


def _is_quoted(key: str, reasoning: Any, content: Any) -> bool:
    """Whether this reasoning is only a log's copy of what the content has already."""
    if not (isinstance(reasoning, str) and isinstance(content, str)):
        return False
    thinking = content if key == "thought" else content.rpartition(markup.THINK_CLOSE)[0]
    return bool(thinking) and reasoning.strip() in thinking


def _content(turn: Row) -> Any:
    values = [turn[key] for key in ("content", "value") if turn.get(key) is not None]
    if values and values[0] != values[-1]:
        raise InputError('its "content" and its "value" differ. Remove one.')
    content = values[0] if values else turn.get("text")
    if content in (None, ""):
        content = turn.get("refusal") or content
    return str(content) if type(content) in (int, float) else content


def _result_parts(content: Any) -> list[Any]:
    """The parts of a tool's result. Any JSON value that is not typed parts becomes text."""
    parts = listed(content)
    types = (*_TEXT_TYPES, *_MEDIA, "tool_result")
    typed = parts and all(isinstance(part, dict) and part.get("type") in types for part in parts)
    return parts if typed or isinstance(content, str) else [as_json(content)]


@dataclasses.dataclass
class _Said:
    """What a turn's typed parts add up to.

    `is_barred` says that reasoning or a call is marked. Ranges can't cover those, so the whole turn
    is then not learned.
    """

    is_assistants: bool = False
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: list[Message] = dataclasses.field(default_factory=list)
    unscored: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    is_barred: bool = False

    def add(self, given: Any, *, is_reasoning: bool = False) -> None:
        part = filled(given) if isinstance(given, dict) else {"text": given}
        kind = part.get("type") or "text"
        words = first_of(part, ("text", "thinking", "refusal", "value", "content"))
        is_barred = self.is_assistants and not marks.allows(part)
        if kind in ("tool_use", "tool_call"):
            self.add_calls(part if words is None else words)
        elif kind == "tool_result":
            result = {"content": "" if words is None else words, "call_id": part.get("tool_use_id")}
            self.results += _messages(result, "tool")
        elif kind not in (*_TEXT_TYPES, "thinking", "reasoning"):
            raise InputError(
                f"it holds something other than text, a part of type {marks.shown(kind)}, and "
                "jaxplan trains on text alone. Remove the row."
            )
        elif not isinstance(words, str):
            raise InputError(f"it holds something other than text, {marks.shown(given)}. Mend it.")
        elif is_reasoning or kind not in _TEXT_TYPES:
            self.reasoning += words
        else:
            if is_barred:
                self.unscored.append((len(self.text), len(self.text) + len(words)))
            self.text += words
            return
        self.is_barred |= is_barred

    def add_calls(self, calls: Any) -> None:
        self.calls += tool_calls.calls_in(calls)
        marked = (call for call in listed(decoded(calls)) if isinstance(call, dict))
        self.is_barred |= any(marks.against(filled(call)) for call in marked)
