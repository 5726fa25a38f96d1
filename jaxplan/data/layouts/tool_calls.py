"""Tool calls and schemas, as OpenAI, Anthropic, MCP and the training libraries write them."""

import re
from typing import Any

from jaxplan.core import markup
from jaxplan.core.errors import InputError
from jaxplan.core.records import ToolCall, ToolSchema
from jaxplan.core.rows import Row
from jaxplan.data.layouts.values import decoded, first_of, listed, objects_in, substantial

SCHEMA_KEYS = ("tools", "functions", "available_tools", "tool_definitions")
CALL_KEYS = ("tool_calls", "tool_call", "function_call", "function_calls")

_TAGGED = re.compile(f"{markup.CALL_OPEN}(.*?){markup.CALL_CLOSE}", re.DOTALL)
_ARGUMENT_KEYS = ("arguments", "input", "parameters", "args")
_PARAMETERS = {"input_schema": "parameters", "inputSchema": "parameters"}


def schemas_of(row: Row) -> tuple[ToolSchema, ...]:
    """A row's tools, in OpenAI's form. Keys keep their order, since templates print them."""
    keys = substantial(row, SCHEMA_KEYS)
    found = [tuple(_schema(decoded(t), key) for t in listed(decoded(row[key]))) for key in keys]
    if found and found[0] != found[-1]:
        raise InputError(f'"{keys[0]}" and "{keys[-1]}" differ. Remove one of them.')
    return found[0] if found else ()


def calls_in(value: Any) -> tuple[ToolCall, ...]:
    """One call or a list of them, as objects or as JSON text."""
    return tuple(_call(decoded(call)) for call in listed(decoded(value)))


def split_calls(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """What a turn with a role such as `function_call` says, and its calls, tagged or bare."""
    if isinstance(value := decoded(text), list | dict):
        return "", calls_in(value)
    if tagged := _TAGGED.findall(text):
        return _TAGGED.sub("", text).strip(), tuple(c for each in tagged for c in calls_in(each))
    thought, closed, rest = text.partition(markup.THINK_CLOSE)
    return thought + closed, calls_in(rest)


def _schema(tool: Any, key: str) -> ToolSchema:
    match tool:
        case {"function": {"name": str()}}:
            return tool if "type" in tool else {"type": "function"} | tool
        case {"name": str()}:
            own = {_PARAMETERS.get(k, k): value for k, value in tool.items() if k != "type"}
            return {"type": "function", "function": own}
    raise InputError(
        f'"{key}" must list JSON schemas, each with a "name" and any "parameters". Rename the key '
        "if it holds something else."
    )


def _call(call: Any) -> ToolCall:
    match call:
        case {"function": {"name": str(name)} as function}:
            pass
        case {"name": str(name)} as function:
            pass
        case _:
            raise InputError('a tool call must be a JSON object with a "name" and its "arguments".')
    lost = [key for key in objects_in(call | function) if key != "function"]
    if lost and not function.keys() & _ARGUMENT_KEYS:
        raise InputError(
            f'its call of {name!r} has no "arguments", and "{lost[0]}" would be lost. Rename that.'
        )
    given = first_of(function, _ARGUMENT_KEYS, "")
    if not isinstance(arguments := {} if given == "" else decoded(given), dict):
        raise InputError(f'the "arguments" of its call of {name!r} are no JSON object. Mend them.')
    return ToolCall(name, arguments, str(first_of(call, ("call_id", "id"), "")))
