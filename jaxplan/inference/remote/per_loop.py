"""Keeps a value for each event loop, since a lock or a socket works in only one."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class PerLoop(Generic[Value]):
    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._values: dict[asyncio.AbstractEventLoop, Value] = {}

    def get(self) -> Value:
        if (loop := asyncio.get_running_loop()) not in self._values:
            still_open = {old: value for old, value in self._values.items() if not old.is_closed()}
            self._values = still_open | {loop: self._make()}
        return self._values[loop]
