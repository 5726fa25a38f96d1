"""What one run remembers while it lasts, so that it can't affect the next run in the process."""

import contextlib
import contextvars
import dataclasses
import uuid
from collections.abc import Iterator


@dataclasses.dataclass
class RunState:
    """The warnings that a run has logged once, and the bytes of each pipe that it has read."""

    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)
    warned: set[str] = dataclasses.field(default_factory=set)
    piped: dict[tuple[int, int], bytes] = dataclasses.field(default_factory=dict)


_OUTSIDE_ANY_RUN = RunState()
_current = contextvars.ContextVar("run_state", default=_OUTSIDE_ANY_RUN)


def run_state() -> RunState:
    return _current.get()


@contextlib.contextmanager
def fresh_run() -> Iterator[None]:
    """Gives a command or a public function its own state. Inside another run, it joins that."""
    token = _current.set(RunState() if run_state() is _OUTSIDE_ANY_RUN else run_state())
    try:
        yield
    finally:
        _current.reset(token)
