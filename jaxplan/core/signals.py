"""Stops a run cleanly on Ctrl-C, or on SIGTERM, by which a cluster takes a machine back.

An exception from a signal handler lands wherever Python happens to be. A finalizer, a callback of
the garbage collector or a bare `except` swallows it, so it is raised until it gets through.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_SECONDS_BETWEEN_TRIES = 0.1


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. Like Ctrl-C, it passes through every `except Exception`."""


_STOPS: dict[int, type[KeyboardInterrupt]] = {
    signal.SIGTERM: Terminated,
    signal.SIGINT: KeyboardInterrupt,
}
# The signals that have not yet ended the outermost `stop_on_signals`.
_arrived: list[int] = []


def stop_if_signalled() -> None:
    """Raises if a signal has arrived. Call it before new work, in case one was swallowed."""
    if _arrived:
        raise _STOPS[_arrived[0]]


@contextlib.contextmanager
def stop_on_signals() -> Iterator[None]:
    """Inside, a signal raises, so that work in progress is saved on the way out."""
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return

    def stop(number: int, _: object) -> None:
        if not _arrived:
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, insist))
            undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_TRIES, _SECONDS_BETWEEN_TRIES)
        _arrived.append(number)
        insist()

    def insist(*_: object) -> None:
        if not is_leaving and (_is_impatient() or not _is_on_its_way(sys.exception())):
            stop_if_signalled()

    def report(swallowed: Any) -> None:
        if not isinstance(swallowed.exc_value, KeyboardInterrupt):
            hook(swallowed)

    hook, is_leaving = sys.unraisablehook, False
    try:
        with contextlib.ExitStack() as undo, _handled_by(stop):
            undo.callback(setattr, sys, "unraisablehook", hook)
            sys.unraisablehook = report
            try:
                yield
            finally:
                is_leaving = True
    finally:
        arrived, _arrived[:] = _arrived[:1], []
        # A library may have turned it into an error of its own.
        if arrived and not isinstance(sys.exception(), KeyboardInterrupt):
            raise _STOPS[arrived[0]] from None


@contextlib.contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Inside, a signal only sets the event, and raises on leaving. A second Ctrl-C won't wait."""
    stop_if_signalled()
    signalled, numbers = threading.Event(), list[int]()

    def note(number: int, _: object) -> None:
        numbers.append(number)
        if numbers.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt
        signalled.set()

    on_main = threading.current_thread() is threading.main_thread()
    with _handled_by(note) if on_main else contextlib.nullcontext():
        yield signalled
    if numbers:
        raise _STOPS[numbers[0]]


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for number in _STOPS:
            # A shell starts its background jobs with Ctrl-C ignored.
            if (before := signal.getsignal(number)) != signal.SIG_IGN or number != signal.SIGINT:
                undo.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
                signal.signal(number, handler)
        yield


def _is_impatient() -> bool:
    """Whether a second Ctrl-C has come, which may cut the saving short. It counts once."""
    if impatient := _arrived[1:].count(signal.SIGINT) > 0:
        del _arrived[1:]
    return impatient


def _is_on_its_way(error: BaseException | None) -> bool:
    """Whether the code that runs now is cleaning up after a signal's exception."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
