"""Counts what an episode used, wherever that happens: tokens, retrievals, unusable replies."""

import collections
import contextlib
import contextvars
from collections.abc import Iterator

_open: contextvars.ContextVar[tuple[collections.Counter[str], ...]] = contextvars.ContextVar(
    "usage_counters", default=()
)


@contextlib.contextmanager
def counting() -> Iterator[collections.Counter[str]]:
    """Yields a counter of all that this task, and the tasks that it starts, `add` inside."""
    counts: collections.Counter[str] = collections.Counter()
    token = _open.set((*_open.get(), counts))
    try:
        yield counts
    finally:
        _open.reset(token)


@contextlib.contextmanager
def apart(prefix: str) -> Iterator[None]:
    """What is added inside is counted under names that start with `prefix`."""
    counts: collections.Counter[str] = collections.Counter()
    token = _open.set((counts,))
    try:
        yield
    finally:
        _open.reset(token)
        add(**{prefix + name: amount for name, amount in counts.items()})


def add(**amounts: int) -> None:
    for counts in _open.get():
        counts.update({name: int(amount) for name, amount in amounts.items()})
