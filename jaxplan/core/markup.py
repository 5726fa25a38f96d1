"""Writes thinking, tools, calls and results as text, where a chat has no field for them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from jaxplan.core.records import ToolCall, ToolSchema

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
TOOLS_HEADING = "You can call these tools:"


def with_reasoning(reasoning: str, text: str) -> str:
    return f"{THINK_OPEN}\n{reasoning}\n{THINK_CLOSE}\n\n{text}" if reasoning else text


def with_calls(text: str, calls: Iterable[ToolCall]) -> str:
    objects = ({"name": call.name, "arguments": call.arguments} for call in calls)
    blocks = (f"{CALL_OPEN}\n{_json(each)}\n{CALL_CLOSE}" for each in objects)
    return "\n".join(filter(None, [text, *blocks]))


def tool_list(tools: Sequence[ToolSchema]) -> str:
    return "\n".join([TOOLS_HEADING, "<tools>", *map(_json, tools), "</tools>"])


def tool_result(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
