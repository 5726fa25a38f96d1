"""Thinking and tool calls written as plain text, for wherever a message has no place for them."""

import json
from collections.abc import Iterable

from jaxplan.core.records import ToolCall

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"


def with_reasoning(reasoning: str, text: str) -> str:
    return f"{THINK_OPEN}\n{reasoning}\n{THINK_CLOSE}\n\n{text}" if reasoning else text


def with_calls(text: str, calls: Iterable[ToolCall]) -> str:
    objects = ({"name": call.name, "arguments": call.arguments} for call in calls)
    blocks = (f"{CALL_OPEN}\n{json.dumps(o, ensure_ascii=False)}\n{CALL_CLOSE}" for o in objects)
    return "\n".join(filter(None, [text, *blocks]))
