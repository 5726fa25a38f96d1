"""Between blocking code and `async` code."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def wait_for(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run` that also works in a notebook, where a loop is running already."""
    if asyncio._get_running_loop() is None:
        return _run(coroutine)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, _run, coroutine).result()


def _run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # A signal that lands in a task reaches the caller, and needs no traceback as well.
        if not isinstance(context.get("exception"), KeyboardInterrupt):
            loop.default_exception_handler(context)

    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(report)
        return runner.run(coroutine)


async def within(seconds: float, function: Callable[[], Result]) -> Result:
    """Raises `TimeoutError` after that long. The thread can't be killed, but holds nothing up."""
    answer: concurrent.futures.Future[Result] = concurrent.futures.Future()
    answer.set_running_or_notify_cancel()

    def call() -> None:
        try:
            answer.set_result(function())
        except BaseException as error:  # `sys.exit` must not end the caller's loop.
            plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            answer.set_exception(error if plain else RuntimeError(repr(error)))

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(answer), seconds)
