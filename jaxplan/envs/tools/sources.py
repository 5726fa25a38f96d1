"""Reads a user's tools: Python functions, JSON schemas, ToolBench's API files or an MCP server."""

import contextlib
import pathlib
from collections.abc import Iterator, Sequence

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.tools import Tool
from jaxplan.envs.tools.apis import api_file_tools
from jaxplan.envs.tools.functions import function_tools
from jaxplan.envs.tools.schemas import check_tool

MCP = "mcp:"

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_OTHER_KEYS = {"name", "description", "type", "strict", "title"}


def load_tools(
    sources: Sequence[str], *, timeout: float, stack: contextlib.ExitStack
) -> list[Tool]:
    """Loads the tools of all sources. Closing `stack` ends their servers and forgets modules."""
    found: dict[str, tuple[Tool, str]] = {}
    for source in sources:
        if not (own := list(_tools_at(source, timeout, stack))):
            raise InputError(f"{source} has no tools. Check tools.source.")
        for tool, where in own:
            check_tool(tool, where)
            if tool.name in found:
                raise InputError(
                    f"Two tools are named {tool.name}: in {found[tool.name][1]} and in {where}. "
                    "Rename one."
                )
            found[tool.name] = tool, where
    return [tool for tool, _ in found.values()]


def _tools_at(
    source: str, timeout: float, stack: contextlib.ExitStack
) -> Iterator[tuple[Tool, str]]:
    path = pathlib.Path(source).expanduser()
    if source.startswith(MCP):
        from jaxplan.envs.tools.mcp_server import served_tools

        yield from ((tool, source) for tool in served_tools(source[len(MCP) :], timeout, stack))
    elif path.suffix == ".json":
        yield from _json_tools(path)
    elif path.is_dir() and not (path / "__init__.py").exists():
        for file in sorted(path.rglob("*.json")):
            yield from _json_tools(file)
    else:
        yield from ((tool, source) for tool in function_tools(source, stack))


def _json_tools(path: pathlib.Path) -> Iterator[tuple[Tool, str]]:
    content = files.read_foreign_value(path)
    if isinstance(content, dict) and "api_list" in content:
        yield from ((tool, str(path)) for tool in api_file_tools(content, path))
        return
    listed = content.get("tools", [content]) if isinstance(content, dict) else content
    for number, entry in enumerate(listed if isinstance(listed, list) else [listed], start=1):
        where = f"{path}, tool {number}"
        entry = entry.get("function", entry) if isinstance(entry, dict) else entry
        if not isinstance(entry, dict) or "name" not in entry:
            raise InputError(f'{where}: a tool needs a "name", a "description" and "parameters".')
        if not entry.keys() & set(_SCHEMA_KEYS) and (odd := entry.keys() - _OTHER_KEYS):
            raise InputError(f'{where}: {entry["name"]} has "{min(odd)}", and no "parameters".')
        given = (entry[key] for key in _SCHEMA_KEYS if key in entry)
        schema = next(given, {"type": "object", "properties": {}})
        yield Tool(entry["name"], entry.get("description") or "", schema), where
