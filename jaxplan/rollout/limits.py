"""How much a run puts up with from outside. Every rollout inside `limited` keeps to the same."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

CONCURRENCY = 64


@dataclasses.dataclass(frozen=True)
class Limits:
    """The config's `eval` keys of the same names."""

    step_timeout: float = 120.0
    max_errors: int = 0
    concurrency: int = CONCURRENCY


_limits = contextvars.ContextVar[Limits]("limits")


def current_limits() -> Limits:
    return _limits.get(Limits())


@contextlib.contextmanager
def limited(limits: Limits) -> Iterator[None]:
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)
