"""Converts messages to OpenAI's form for a request, and a reply's message to plain text."""

import json
from typing import Any

from jaxplan.core import images, markup
from jaxplan.core.records import History, ToolCall
from jaxplan.core.terminal import well_formed
from jaxplan.core.tools import as_json
from jaxplan.inference.remote.connection import Json

# Anthropic and Mistral refuse a message with no text.
_NOTHING = "(empty)"


def to_openai(messages: History) -> list[Json]:
    """The `messages` of a request. Earlier reasoning is left out, as the hosted APIs ask."""
    rows: list[Json] = []
    unanswered: list[str] = []
    for place, message in enumerate(messages):
        row: Json = {"role": message.role, "content": _content(message.content)}
        if message.tool_calls:
            # Logs may have no ids, and Mistral takes only nine letters or digits.
            unanswered = [c.id or f"c{place:05}{n:03}" for n, c in enumerate(message.tool_calls)]
            row["tool_calls"] = list(map(_call_to_openai, unanswered, message.tool_calls))
            row["content"] = row["content"] if message.content.strip() else None
        elif message.role == "tool" and unanswered:
            is_named = message.tool_call_id in unanswered
            row["tool_call_id"] = message.tool_call_id if is_named else unanswered[0]
            unanswered.remove(row["tool_call_id"])
        elif message.role == "tool":  # A result is refused unless it answers a call.
            row["role"] = "user"
        rows.append(row)
    return rows


def from_openai(message: Json) -> tuple[str, str] | None:
    """A reply's reasoning, and its text with any tool calls inline. None if it has another form."""
    content = message.get("content") or ""
    parts = [{"text": content}] if isinstance(content, str) else content
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        return None
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    reasoning = reasoning if isinstance(reasoning, str) else _joined(parts, "thinking")
    calls = message.get("tool_calls") or [{"function": message.get("function_call")}]
    text = markup.with_calls(_joined(parts, "text"), filter(None, map(_call_from_openai, calls)))
    return well_formed(reasoning.strip()), well_formed(text)


def _content(text: str) -> str | list[Json]:
    if len(parts := images.split(text := well_formed(text))) == 1:
        return text if text.strip() else _NOTHING
    return [
        {"type": "image_url", "image_url": {"url": part}}
        if n % 2
        else {"type": "text", "text": part}
        for n, part in enumerate(parts)
        if part.strip()
    ]


def _joined(parts: list[Json], key: str) -> str:
    """Mistral's thinking is a part that holds parts of text."""
    values = (part.get(key) or "" for part in parts)
    return "".join(_joined(v, "text") if isinstance(v, list) else str(v) for v in values)


def _call_to_openai(call_id: str, call: ToolCall) -> Json:
    arguments = well_formed(as_json(dict(call.arguments)))
    function = {"name": call.name, "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function}


def _call_from_openai(row: Any) -> ToolCall | None:
    match row:
        case {"function": {"name": str(name)} as function}:
            arguments: Any = function.get("arguments") or {}
        case _:
            return None
    try:
        return ToolCall(name, json.loads(arguments))
    except (TypeError, ValueError, RecursionError):
        return ToolCall(name, arguments)  # They are an object already, or the model's mistake.
