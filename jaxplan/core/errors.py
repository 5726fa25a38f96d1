"""The errors that jaxplan raises on purpose."""

import contextlib
import difflib
import numbers
from collections.abc import Collection, Iterable, Iterator
from typing import Any


class JaxplanError(Exception):
    """A failure whose message says all there is to say, so commands print no traceback."""


class InputError(JaxplanError):
    """A mistake in a file, key or argument. The message names it and the fix."""


class ContextOverflowError(JaxplanError):
    """A prompt left the model no room to answer."""


class DivergedError(JaxplanError):
    """Training met a value that is not finite."""


class OutsideFaultError(JaxplanError):
    """A fault outside the agent. It ends one episode as an error, which is no loss."""


class EnvironmentFailedError(OutsideFaultError):
    """An environment raised, or did not answer in time."""


class NoReplyError(OutsideFaultError):
    """A server's reply was empty or filtered. Asking again later may get one."""


class FilteredError(NoReplyError):
    """A server's content filter withheld a reply, and is likely to do so again."""


class UnfinishedError(JaxplanError):
    """Outside faults left work undone, which the same command takes up again."""


class ToolError(JaxplanError):
    """A call of a tool failed. The agent is told, and its episode goes on."""


class ServiceError(JaxplanError):
    """A model or server that an environment needs has failed. That stops the run."""


class _ServiceInputError(ServiceError, InputError):
    pass


@contextlib.contextmanager
def of_a_service() -> Iterator[None]:
    try:
        yield
    except OutsideFaultError:
        raise
    except JaxplanError as error:
        kind = _ServiceInputError if isinstance(error, InputError) else ServiceError
        raise kind(str(error)) from None


@contextlib.contextmanager
def in_environment() -> Iterator[None]:
    try:
        yield
    except (ServiceError, OutsideFaultError):
        raise
    except (Exception, SystemExit) as error:
        raise EnvironmentFailedError(f"{type(error).__name__}: {error}") from error


def raise_mistake_in(failure: EnvironmentFailedError) -> None:
    """Raises the `InputError` behind a failure, such as a missing expert, which no retry mends."""
    if isinstance(failure.__cause__, InputError):
        raise failure.__cause__ from None


@contextlib.contextmanager
def if_malformed(problem: str, fix: str) -> Iterator[None]:
    """Reports a missing key or a wrong type, in someone else's file, as an `InputError`."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{problem} ({error!r}). {fix}") from None


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = sorted(known)
    message = f"Unknown {kind} {name!r}."
    for nearest in difflib.get_close_matches(name, names, n=1, cutoff=0.4):
        message += f" Did you mean {nearest!r}?"
    if 0 < len(names) <= 12:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown(kind, name, known)


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def require_number(name: str, value: Any, *, least: float) -> None:
    """Refuses a value that is no number or is below `least`. It must be whole if `least` is."""
    is_whole = isinstance(least, int)
    is_number = isinstance(value, numbers.Integral if is_whole else numbers.Real)
    if not (is_number and value >= least):
        kind = "a whole number" if is_whole else "a number"
        raise InputError(f"{name} must be {kind} of at least {least}, not {value!r}.")
