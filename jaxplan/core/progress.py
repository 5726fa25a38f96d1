"""Progress as log lines, which read the same in a terminal, a notebook and a job's log."""

import contextlib
import contextvars
import logging
import sys
import time
from collections.abc import Callable, Iterator

from jaxplan.core.run_state import run_state
from jaxplan.core.terminal import printable

logger = logging.getLogger("jaxplan")

_SECONDS_BETWEEN_LINES = 10
_noted: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("noted", default=None)


def show_progress() -> None:
    """Sends progress to standard error, unless the user has given our logger a level."""
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
        logger.addHandler(_StandardError())
        logger.propagate = False


def warn_once(message: str) -> None:
    """Logs a warning once in a run. Each `noting_warnings` that meets it still collects it."""
    if message not in run_state().warned:
        run_state().warned.add(message)
        logger.warning(message)
    elif (noted := _noted.get()) is not None and message not in noted:
        noted.append(message)


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collects the warnings that are logged inside. If these are nested, the innermost does."""
    token = _noted.set(warnings := list[str]())
    logger.addFilter(_note)
    try:
        yield warnings
    finally:
        _noted.reset(token)


def take_warnings() -> list[str]:
    """Returns the warnings that `noting_warnings` has collected since the last call."""
    noted = _noted.get() or []
    taken, noted[:] = list(dict.fromkeys(noted)), []
    return taken


def _note(record: logging.LogRecord) -> bool:
    if (noted := _noted.get()) is not None and record.levelno >= logging.WARNING:
        noted.append(record.getMessage().strip())
    return True


class _StandardError(logging.Handler):
    """Logs to whatever `sys.stderr` is at the time, because notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record)), file=sys.stderr, flush=True)


class Progress:
    """Counts work towards `total`, if known. Logs a line now and then and at the end."""

    def __init__(self, label: str, total: int | None, done: int = 0) -> None:
        self._label, self._total = label, total
        self._done = self._done_before = done
        self._started = self._last_line = time.monotonic()

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        elapsed = now - self._started
        if self._total is not None and self._done >= self._total:
            timing = f"/{self._total}, in {elapsed:.0f} s"
        elif now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        elif self._total is None:
            timing = " so far"
        elif self._done == self._done_before:
            timing = f"/{self._total}, after {elapsed:.0f} s"
        else:
            pace = elapsed / (self._done - self._done_before)
            timing = f"/{self._total}, {pace * (self._total - self._done):.0f} s left"
        self._last_line = now
        logger.info(f"  {self._label}: {self._done}{timing}  {note}".rstrip())


class Saver:
    """Saves now and then. Slow saves come less often, and take at most a twentieth of the time."""

    def __init__(self, save: Callable[[], None], seconds: float) -> None:
        self._save, self._seconds, self._due = save, seconds, time.monotonic() + seconds

    def save_if_due(self) -> None:
        if (started := time.monotonic()) > self._due:
            self._save()
            now = time.monotonic()
            self._due = now + max(self._seconds, 20 * (now - started))
