"""Lets training go on while rollouts run, on one thread.

Two threads could hand their programs to the devices in different orders, and so deadlock them.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Generator, Iterator

from jaxplan.core.waiting import clock_stopped

# Each time that it has given the devices work, it yields a function that says if that is done.
Steps = Generator[Callable[[], bool], None, None]

_SECONDS_BETWEEN_LOOKS = 0.005

_pending = contextvars.ContextVar[Iterator[Callable[[], bool]] | None]("pending", default=None)


@contextlib.contextmanager
def meanwhile(steps: Steps) -> Iterator[None]:
    """Inside, the first jobs to run take these steps as they go. All are taken by the end."""
    context = contextvars.copy_context()  # Jobs act as if their host were alone, and steps don't.
    token = _pending.set(iter(lambda: context.run(next, steps, None), None))
    try:
        yield
        finish()
    finally:
        _pending.reset(token)
        context.run(steps.close)


async def take_steps() -> None:
    steps = _pending.get() or iter(())
    while True:
        with clock_stopped():  # A step may compile, save, or wait for other hosts.
            if not (is_done := next(steps, None)):
                return
        await asyncio.sleep(0)
        while not is_done():
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def finish() -> None:
    """Takes the steps that are left, without a pause."""
    for _ in _pending.get() or ():
        pass
