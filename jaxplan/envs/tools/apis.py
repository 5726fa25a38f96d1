"""ToolBench's APIs as tools, with the names that its own client and server give them."""

import dataclasses
import hashlib
import pathlib
import re
from typing import Any, Self

from jaxplan.core.errors import InputError
from jaxplan.core.tools import Tool
from jaxplan.envs.tools.schemas import object_schema

_TYPES = {"number": "number", "boolean": "boolean", "array": "array", "object": "object"}
_RESERVED = {"and", "class", "false", "from", "id", "return", "true"}
_LONGEST_NAME = 64  # The most that hosted APIs take.


@dataclasses.dataclass(frozen=True)
class Api:
    category: str
    tool: str
    api: str

    @classmethod
    def named(cls, category: str, tool: str, api: str) -> Self:
        return cls(category, _plain(tool), _identifier(api))

    def name(self, *, shared: bool = False) -> str:
        """The API's name as a tool. One that is too long, or `shared`, ends in a hash."""
        name = f"{self.api}_for_{self.tool}"
        if len(name) <= _LONGEST_NAME and not shared:
            return name
        digest = hashlib.sha256(f"{self.category}/{name}".encode()).hexdigest()[:6]
        return f"{name[: _LONGEST_NAME - 7]}_{digest}"


def api_tool(name: str, entry: dict[str, Any]) -> Tool:
    required, optional = (
        {_identifier(p["name"]): _schema(p) for p in entry.get(f"{kind}_parameters") or ()}
        for kind in ("required", "optional")
    )
    description = entry.get("api_description") or entry.get("description") or ""
    shape = entry.get("template_response") or entry.get("body")
    return Tool(name, description.strip(), object_schema(required, optional), reply_shape=shape)


def api_file_tools(content: dict[str, Any], path: pathlib.Path) -> list[Tool]:
    """Reads the tools in a file of ToolBench's `toolenv/tools/CATEGORY`."""
    tools: list[Tool] = []
    try:
        for entry in content["api_list"]:
            api = Api.named(path.parent.name, content["tool_name"], entry["name"])
            tools.append(api_tool(api.name(), entry))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path}, API {len(tools) + 1}: a ToolBench file needs a "tool_name", and each API and '
            f'parameter a "name". Mend it ({error!r}).'
        ) from None
    return tools


def _schema(parameter: dict[str, Any]) -> dict[str, Any]:
    """Makes a parameter's JSON schema. What ToolBench calls its default is only an example."""
    schema: dict[str, Any] = {"type": _TYPES.get(str(parameter.get("type")).lower(), "string")}
    if description := (parameter.get("description") or "").strip():
        schema["description"] = description
    if parameter.get("default") not in (None, ""):
        schema["examples"] = [parameter["default"]]
    return schema


def _plain(name: str) -> str:
    joined = "_".join(re.findall(r"[a-zA-Z0-9\u4e00-\u9fa5]+", name)).lower()
    return f"get_{joined}" if joined[:1].isdigit() else joined


def _identifier(name: str) -> str:
    return f"is_{plain}" if (plain := _plain(name)) in _RESERVED else plain
