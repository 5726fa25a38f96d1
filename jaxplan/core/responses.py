"""A chat's next turn as a client asks for it and gets it: whole, or piece by piece."""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Protocol, runtime_checkable

from jaxplan.core import markup, replies
from jaxplan.core.escaping import GUARD
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation, Message, ToolCall, ToolSchema

_CALL = re.compile(rf"{markup.CALL_OPEN}(.*?}})\s*(?:{markup.CALL_CLOSE}|\Z)", re.DOTALL)
# Llama and Mistral write calls as bare JSON, which is then the whole reply.
_BARE_MARKS = ("[TOOL_CALLS]", "<|python_tag|>")


@dataclasses.dataclass(frozen=True)
class Request:
    """`on_text` is given the turn so far, of which nothing is ever taken back.

    `must_call` is a tool's name, or "" for any tool. Without `may_call`, a call stays text.
    Without `shows_tools`, the chat's tools are left out of the prompt.
    """

    chat: Conversation
    sampling: Sampling
    _: dataclasses.KW_ONLY
    may_call: bool = True
    must_call: str | None = None
    shows_tools: bool = True
    on_text: Callable[[Message], None] | None = None


@dataclasses.dataclass(frozen=True)
class Lookup:
    """A query and the entry that answered it. If none did, `text` is None."""

    query: str
    text: str | None
    title: str = ""
    source: str = ""


@dataclasses.dataclass(frozen=True)
class Response:
    """A turn with no trace of its `lookups`. Their entries count among the `prompt_tokens`."""

    message: Message
    _: dataclasses.KW_ONLY
    prompt_tokens: int
    completion_tokens: int
    cut: bool = False
    lookups: tuple[Lookup, ...] = ()


@runtime_checkable
class Responding(Protocol):
    """An agent that takes any chat as it is, with its tools."""

    async def respond(self, request: Request) -> Response: ...


def message_in(reply: str, request: Request) -> Message:
    """Divides what a model wrote into its thinking, its words and its calls."""
    reasoning, text = _thinking_and_rest(reply)
    calls: list[ToolCall | None] = []
    if request.may_call:
        calls = [replies.tool_call(block) for block in _CALL.findall(text)]
        words = _CALL.sub("", text).strip()
        if not calls:
            calls, words = _bare_calls(text, tool_names(request.chat.tools)), ""
    if not (calls and all(calls)):  # A call that is cut off or broken stays text.
        return Message("assistant", text, reasoning=reasoning)
    return Message("assistant", words, reasoning=reasoning, tool_calls=tuple(filter(None, calls)))


def settled(reply: str, request: Request, stops: Iterable[str] = ()) -> Message:
    """The part of a growing reply that its `message_in` will start with, however it goes on."""
    reply = reply.rstrip("\ufffd")  # A character may take several tokens.
    if markup.THINK_OPEN.startswith(reply.lstrip()):
        return Message("assistant", "")
    reasoning, text = _thinking_and_rest(reply)
    marks = [*stops, *request.sampling.stop, *[markup.CALL_OPEN] * request.may_call]
    if request.may_call and request.chat.tools and _may_be_bare_calls(text):
        text = ""
    reasoning = (
        reasoning if markup.THINK_CLOSE in reply else before_any(reasoning, [markup.THINK_CLOSE])
    )
    return Message("assistant", before_any(text, marks), reasoning=reasoning)


def tool_names(tools: Iterable[ToolSchema]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def _thinking_and_rest(reply: str) -> tuple[str, str]:
    if not (reply := reply.strip()).startswith(markup.THINK_OPEN):
        return "", reply
    thinking, _, rest = reply.removeprefix(markup.THINK_OPEN).partition(markup.THINK_CLOSE)
    return thinking.replace(GUARD, "").strip(), rest.strip()


def before_any(text: str, marks: Iterable[str]) -> str:
    """The text before any mark, and before an ending that may grow into one."""
    end = len(text)
    for mark in filter(None, map(str.strip, marks)):
        begun = (
            n for n in range(max(0, len(text) - len(mark)), len(text)) if mark.startswith(text[n:])
        )
        end = min(end, text.find(mark) if mark in text else next(begun, end))
    return text[:end].rstrip()


def _may_be_bare_calls(text: str) -> bool:
    starts = ("{", "[{", *_BARE_MARKS)
    return any(text.startswith(start) or start.startswith(text) for start in starts)


def _bare_calls(text: str, offered: Collection[str]) -> list[ToolCall | None]:
    if not _may_be_bare_calls(text):
        return []
    for mark in _BARE_MARKS:
        text = text.removeprefix(mark)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    objects = value if isinstance(value, list) else [value]
    calls = (replies.tool_call(json.dumps(each)) for each in objects)
    return [call if call and call.name in offered else None for call in calls]
