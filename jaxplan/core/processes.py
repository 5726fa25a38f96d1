"""Spreads long work in pure Python over the cores."""

import collections
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker takes a few seconds to start, and some hundred megabytes.
_SECONDS_ALONE, _MOST_WORKERS = 8.0, 8
_ITEMS_AT_ONCE = 200

_function: Callable[[Any], Any]


def mapped(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """As `map`. If that takes long, worker processes do the rest, with a copy of `function`."""
    left, deadline = iter(items), time.monotonic() + _SECONDS_ALONE
    for item in left:
        yield function(item)
        if time.monotonic() > deadline:
            break
    else:
        return
    if (workers := min(loky.cpu_count(), _MOST_WORKERS)) == 1:
        yield from map(function, left)
        return
    pool = loky.ProcessPoolExecutor(workers, initializer=_start, initargs=(function, os.getpid()))
    try:
        pending: collections.deque[Any] = collections.deque()
        while some := list(itertools.islice(left, _ITEMS_AT_ONCE)):
            pending.append(pool.submit(_results, some))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _start(function: Callable[[Any], Any], parent: int) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends them.
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed would leave its workers waiting on their pipes for good."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _results(items: list[Any]) -> list[Any]:
    return list(map(_function, items))
