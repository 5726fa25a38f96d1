"""The hosts of one run. All of them run the same program, and must make these calls together."""

import contextlib
import contextvars
import dataclasses
import itertools
import pickle
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.progress import logger

Result = TypeVar("Result")
Target = TypeVar("Target")


@dataclasses.dataclass(frozen=True)
class Hosts:
    """This host's place in the run. `exchange` sends its bytes and returns every host's."""

    index: int = 0
    count: int = 1
    exchange: Callable[[bytes], list[bytes]] = lambda own: [own]


class _Call(NamedTuple):
    target: int
    method: str
    arguments: tuple[Any, ...]


_joined = Hosts()
_led, _numbers = weakref.WeakValueDictionary[int, Any](), itertools.count()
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
    own = pickle.dumps(value)
    while True:
        values = [pickle.loads(part) for part in current().exchange(own)]
        if not isinstance(call := values[0], _Call):
            return values
        try:
            getattr(_led[call.target], call.method)(*call.arguments)
        except Exception as error:  # Host 0 meets it too, and needs the others to hear of that.
            logger.warning(f"Host {current().index} failed: {error}")


def led(target: Target) -> Target:
    """Stands for every host's own `target`, whose methods must run on all of them together.

    Only host 0 calls them. The others repeat each call while they wait for it in `share`.
    """
    _led[number := next(_numbers)] = target
    return cast(Target, _Leading(number, target))


class _Leading:
    def __init__(self, number: int, target: Any) -> None:
        self._number, self._target = number, target

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            if _joined.index:
                raise InputError(
                    "Only host 0 can call a model that is spread over the hosts. Use a command, "
                    "`jaxplan.play` or `jaxplan.generate`, which see to that."
                )
            _joined.exchange(pickle.dumps(_Call(self._number, method, arguments)))
            return getattr(self._target, method)(*arguments)

        return call


def are_led() -> bool:
    """Whether something is `led`. Hosts free it at different times, so ask only host 0."""
    return bool(_led)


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
