"""The tools of an MCP server, through the official SDK."""

import contextlib
import functools
import os
import shlex
import sys
from typing import Any

from jaxplan.core.errors import InputError, ServiceError, ToolError
from jaxplan.core.extras import import_extra
from jaxplan.core.tools import Tool, as_json

_SECONDS_TO_START = 60


def served_tools(address: str, timeout: float, stack: contextlib.ExitStack) -> list[Tool]:
    """Lists the tools of the server at a URL or command, which stays open until `stack` closes."""
    if not address.strip():
        raise InputError("In tools.source, give mcp: a command or a URL.")
    mcp = import_extra("mcp", "mcp")
    import anyio.from_thread

    def run(name: str, arguments: dict[str, Any]) -> str:
        try:
            result = portal.call(client.call_tool, name, arguments)
        except mcp.MCPError as error:
            if error.code == mcp.types.CONNECTION_CLOSED:
                raise ServiceError(
                    f"The MCP server {address!r} went away in a call of {name}. Repeat the command."
                ) from None
            raise ToolError(str(error)) from None
        parts = [getattr(part, "text", f"[{part.type}]") for part in result.content]
        text = "\n".join(parts) if parts else as_json(result.structured_content)
        if result.is_error:
            raise ToolError(text)
        return text

    portal = stack.enter_context(anyio.from_thread.start_blocking_portal())
    try:
        server: Any = address
        if not address.startswith(("http://", "https://")):
            command, *words = shlex.split(address)
            started = mcp.StdioServerParameters(command=command, args=words, cwd=os.getcwd())
            server = mcp.stdio_client(started, errlog=sys.__stderr__ or sys.stderr)
        session = mcp.Client(server, read_timeout_seconds=max(timeout, _SECONDS_TO_START))
        opened = portal.wrap_async_context_manager(session)
        client = opened.__enter__()
        stack.callback(_leave, opened)
        pages = [portal.call(client.list_tools)]
        while cursor := pages[-1].next_cursor:
            pages.append(portal.call(functools.partial(client.list_tools, cursor=cursor)))
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise InputError(
            f"Can't list the tools of the MCP server {address!r}: {error}. Check tools.source."
        ) from None
    return [
        Tool(t.name, t.description or "", t.input_schema, functools.partial(run, t.name))
        for page in pages
        for t in page.tools
    ]


def _leave(session: Any) -> None:
    """Closes a session. One that broke raises again here, which has been reported already."""
    with contextlib.suppress(Exception):
        session.__exit__(None, None, None)
