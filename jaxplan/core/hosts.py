"""The hosts of one run. All of them run the same program, and must make these calls together."""

import contextlib
import contextvars
import dataclasses
import pickle
from collections.abc import Callable, Iterator
from typing import TypeVar

from jaxplan.core.errors import InputError, JaxplanError

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Hosts:
    """This host's place in the run. `exchange` sends its bytes and returns every host's."""

    index: int = 0
    count: int = 1
    exchange: Callable[[bytes], list[bytes]] = lambda own: [own]


_joined = Hosts()
_is_alone = contextvars.ContextVar("is_alone", default=False)


def join(hosts: Hosts) -> None:
    global _joined
    _joined = hosts


def current() -> Hosts:
    return Hosts() if _is_alone.get() else _joined


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Inside, this host acts as if there were no others."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def share(value: Result) -> list[Result]:
    """Gathers a value from every host, in their order, and so waits for all of them."""
    if current().count == 1:
        return [value]
    return [pickle.loads(part) for part in current().exchange(pickle.dumps(value))]


def on_each(work: Callable[[], Result]) -> list[Result]:
    """Every host does its own work, and gets all the results. If one fails, all do."""
    try:
        with alone():
            result = work()
    except Exception as error:
        kind = InputError if isinstance(error, InputError) else JaxplanError
        share(kind(f"Host {current().index} failed: {error}"))
        raise
    results = share(result)
    for other in results:
        if isinstance(other, JaxplanError):
            raise other
    return results


def on_lead(work: Callable[[], Result]) -> Result:
    """Host 0 does the work, once all have come this far, and all get its result."""
    share(None)
    leads = current().index == 0
    return on_each(lambda: [work()] if leads else [])[0][0]
