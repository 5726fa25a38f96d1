"""Reads tool calls that are not written as one JSON object.

Each reader starts just after the mark that opens a block of calls. It gives the calls and the
place where they end, or raises ValueError. All take linear time, since a model can write any text.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxplan.core.records import ToolCall, ToolSchema

Read = tuple[list[ToolCall], int]

GEMMA_QUOTE = '<|"|>'
_FUNCTION = re.compile(r"\s*+<function=([^<>\n]++)>")
_PARAMETER = re.compile(
    r"\s*+<parameter=([^<>\n]++)>(.*?)</parameter>(?=\s*+(?:<parameter=|</function>))", re.DOTALL
)
_FUNCTION_END = re.compile(r"\s*+</function>")
_PYTHON_NAME = re.compile(r"[\s,]*+([\w.-]++)\(")
_PYTHON_KEY = re.compile(r"[\s,]*+([^=(),\n]++)=")
_PYTHON_END = re.compile(r"[\s,]*+\)")
_PYTHON_PIECE = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[^"']""", re.DOTALL)
_GEMMA_NAME = re.compile(r"\s*+call:([^\s{]++)")
_GEMMA_WORD = re.compile(r"([^\s{}\[\],:][^{}\[\],:]*+)(:?)")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]++)")
# Templates print these as Python does.
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_JSON_TYPES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def read_xml(text: str, at: int, tools: Sequence[ToolSchema]) -> Read:
    """`<function=f><parameter=x>1</parameter></function>`, as Qwen 3.5 and Qwen3-Coder write."""
    function = _expect(_FUNCTION, text, at)
    own = [tool["function"] for tool in tools if tool["function"]["name"] == function[1]]
    parameters = own[0].get("parameters") if own else None
    schemas = (parameters or {}).get("properties") or {}
    arguments, at = {}, function.end()
    while found := _PARAMETER.match(text, at):
        value = found[2].removeprefix("\n").removesuffix("\n")
        arguments[found[1]], at = _typed(value, set(_types(schemas.get(found[1])))), found.end()
    return [_call(function[1], arguments)], _expect(_FUNCTION_END, text, at).end()


def read_python(text: str, at: int, tools: Sequence[ToolSchema]) -> Read:
    """`f(x=1)`, one call a line, as OLMo 3 writes. Values are JSON or Python's literals."""
    calls = []
    while name := _PYTHON_NAME.match(text, at):
        arguments, at = {}, name.end()
        while key := _PYTHON_KEY.match(text, at):
            at = _end_of_value(text, key.end())
            arguments[key[1].strip()] = _literal(text[key.end() : at].strip())
        at = _expect(_PYTHON_END, text, at).end()
        calls.append(_call(name[1], arguments))
    if not calls:
        raise ValueError("There is no call.")
    return calls, at


def write_python(calls: Iterable[ToolCall]) -> str:
    def written(call: ToolCall) -> str:
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in call.arguments.items())
        return f"{call.name}({', '.join(pairs)})"

    return "\n".join(map(written, calls))


def read_gemma(text: str, at: int, tools: Sequence[ToolSchema]) -> Read:
    """`call:f{x:1}`, which is JSON with bare keys, and with a token on each side of a string."""

    def as_json(word: re.Match[str]) -> str:
        bare = word[1].strip()
        return f"{json.dumps(bare)}:" if word[2] else _CONSTANTS.get(bare, bare)

    name, end = _expect(_GEMMA_NAME, text, at), _until("<tool_call|>", text, at)
    pieces = enumerate(text[name.end() : end].split(GEMMA_QUOTE))
    if text.count(GEMMA_QUOTE, at, end) % 2:
        raise ValueError("A string is not closed.")
    written = "".join(json.dumps(p) if n % 2 else _GEMMA_WORD.sub(as_json, p) for n, p in pieces)
    return [_call(name[1], json.loads(written))], end


def read_harmony(text: str, at: int, tools: Sequence[ToolSchema]) -> Read:
    """A message whose header has a recipient, as gpt-oss writes. Its body is the arguments."""
    end = _until("<|call|>", text, at)
    header, _, body = text[at:end].partition("<|message|>")
    if not (name := recipient(header)):
        raise ValueError("The message has no recipient.")
    return [_call(name, json.loads(body))], end


def recipient(header: str) -> str:
    return found[1] if (found := _RECIPIENT.search(header)) else ""


def _call(name: str, arguments: Any) -> ToolCall:
    if not isinstance(arguments, dict):
        raise ValueError("The arguments are no object.")
    return ToolCall(name, _strict(arguments))


def _strict(value: Any) -> Any:
    """A value as JSON has it. NaN, a set or half of a surrogate pair could not be sent on."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except TypeError as error:
        raise ValueError(error) from None


def _expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if not (found := pattern.match(text, at)):
        raise ValueError(f"{pattern.pattern} is missing.")
    return found


def _until(mark: str, text: str, at: int) -> int:
    return end if (end := text.find(mark, at)) >= 0 else len(text)


def _typed(text: str, types: set[str]) -> Any:
    """A string has no quotes here, so only the schema tells the number 7 from the string "7"."""
    if types == {"string"} or (not types and text.startswith("(")):
        return text
    try:
        value = _literal(text.strip())
    except ValueError:
        return text
    is_text = isinstance(value, str) or ("string" in types and not _JSON_TYPES[type(value)] & types)
    return text if is_text else value


def _types(schema: Any) -> Iterator[str]:
    if not isinstance(schema, Mapping):
        return

    def listed(key: str) -> list[Any]:
        return value if isinstance(value := schema.get(key), list) else [value] * (key in schema)

    yield from map(str, listed("type"))
    yield from ["null"] * bool(schema.get("nullable"))
    for choice in [*listed("enum"), *listed("const")]:
        yield from _JSON_TYPES.get(type(choice), ())
    for choice in [*listed("anyOf"), *listed("oneOf")]:
        yield from _types(choice)


def _end_of_value(text: str, at: int) -> int:
    depth = 0
    while (piece := _expect(_PYTHON_PIECE, text, at))[0] not in ",)" or depth:
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        at = piece.end()
    return at


def _literal(text: str) -> Any:
    try:
        return _strict(json.loads(_CONSTANTS.get(text, text)))
    except ValueError:
        if not text.startswith(("'", '"', "[", "{", "(")):
            raise
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape.
            return _strict(ast.literal_eval(text))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError(error) from None
