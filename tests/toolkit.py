"""Tools for the tests, as functions and as an MCP server."""

import os
import sys

SOURCE = '''
import datetime
import sys
import threading
from json import dumps

calls = []


def weekday(day: datetime.date, short: bool = False) -> str:
    """Names a day."""
    return day.strftime("%a" if short else "%A")


async def add(a: int, b: int) -> dict:
    return {"sum": a + b}


def erase(path: str) -> str:
    """Dangerous."""
    calls.append(path)
    return "erased"


def misbehave(how: str) -> str:
    if how == "hang":
        threading.Event().wait(5)
    if how == "exit":
        sys.exit(3)
    if how == "raise":
        raise ValueError("bad " * 10**6)
    return "x" * 10**7


def _helper():
    pass
'''

ODD_SOURCE = """
import functools

from beside_the_tools import KEY


class Client:
    def __call__(self):
        pass


client = Client()


@functools.cache
def square(n: int, key: str = KEY) -> int:
    return n * n


def _count(n: int):
    yield from range(n)


count = _count
"""

if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    def divide(a: int, b: int) -> float:
        """Divides."""
        return a / b

    @server.tool()
    def touch() -> str:
        open(sys.argv[1], "w").close()
        return "touched"

    @server.tool()
    def crash() -> str:
        os._exit(1)

    server.run()
