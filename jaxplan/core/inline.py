"""Finds the thinking and the calls that a turn has in its text, in `markup`'s form."""

import dataclasses
import json
import re

from jaxplan.core import replies
from jaxplan.core.escaping import any_of
from jaxplan.core.markup import CALL_CLOSE, CALL_OPEN, THINK_CLOSE, THINK_OPEN
from jaxplan.core.records import Message, ToolCall
from jaxplan.core.turns import MARKERS

_MARKERS = any_of(MARKERS)
_OPENING, _CLOSING = re.compile(rf"\s*+{CALL_OPEN}\s*+"), re.compile(rf"\s*+{CALL_CLOSE}")
_BEGUN = re.compile(rf'{CALL_OPEN}(?:\n{{"name":(?: "(?P<name>[^"\n]++)", "arguments":)?)?\Z')


def split_thinking(content: str) -> tuple[str, str]:
    """The thinking in a turn's content and the rest, divided where chat templates divide them."""
    thought, closed, said = content.rpartition(THINK_CLOSE)
    return thought.strip().removeprefix(THINK_OPEN).strip(), said.lstrip() if closed else said


def split_calls(said: str) -> tuple[str, tuple[ToolCall, ...]]:
    """A text's words and its calls. Those that are broken, or that a marker follows, are words."""
    calls, first = [], said.find(CALL_OPEN)
    at = max(first, 0)
    while opening := _OPENING.match(said, at):
        try:
            _, end = json.JSONDecoder().raw_decode(said, opening.end())
        except (ValueError, RecursionError):
            break
        call, closing = replies.tool_call(said[opening.end() : end]), _CLOSING.match(said, end)
        if not (call and closing):
            break
        calls.append(call)
        at = closing.end()
    if not calls or CALL_OPEN in said[at:] or has_marker(said[at:]):
        return said, ()
    return "\n".join(filter(None, [said[:first].strip(), said[at:].strip()])), tuple(calls)


def begun_call(text: str) -> re.Match[str] | None:
    """The start of a call that a text ends with, which has got as far as its `name` or not."""
    return _BEGUN.search(text)


def has_marker(text: str) -> bool:
    return bool(_MARKERS.search(text))


def lifted(message: Message, *, thinking: bool) -> Message:
    """Moves the calls in a turn's text to their field. Thinking moves with them, or if asked."""
    thought, said = split_thinking(message.content)
    words, calls = split_calls(said)
    if not (calls or thinking):
        return message
    return dataclasses.replace(
        message,
        content=words,
        reasoning="\n\n".join(filter(None, [message.reasoning, thought])),
        tool_calls=(*calls, *message.tool_calls),
    )
