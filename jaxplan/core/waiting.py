"""Runs a coroutine from blocking code, and a blocking function from a coroutine."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

# A task can miss its cancellation, when what it waits for fails at the same moment.
_SECONDS_TO_CLEAN_UP = 1.0


class _Loop(asyncio.SelectorEventLoop):
    stopped_for = 0.0

    def time(self) -> float:
        return super().time() - self.stopped_for


@contextlib.contextmanager
def clock_stopped() -> Iterator[None]:
    """For work that blocks the loop of `wait_for`, and must not count against others' timeouts."""
    loop, started = asyncio.get_running_loop(), time.monotonic()
    try:
        yield
    finally:
        if isinstance(loop, _Loop):
            loop.stopped_for += time.monotonic() - started


def wait_for(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run` that also works in a notebook, where a loop is running already."""
    loop = _Loop()
    task = loop.create_task(coroutine)
    if asyncio._get_running_loop() is None:
        return _run(task)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(_run, task).result()
        except KeyboardInterrupt:  # It lands in this thread, and the work is in the other.
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(task.cancel)
            raise


def _run(task: asyncio.Task[Result]) -> Result:
    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # A signal that lands in a task reaches the caller, and needs no traceback as well.
        if not isinstance(context.get("exception"), KeyboardInterrupt):
            loop.default_exception_handler(context)

    async def finish() -> Result:
        return await task

    with asyncio.Runner(loop_factory=task.get_loop) as runner:
        runner.get_loop().set_exception_handler(report)
        try:
            return runner.run(finish())
        finally:
            _cancel_the_rest(runner.get_loop())


def _cancel_the_rest(loop: asyncio.AbstractEventLoop) -> None:
    """Cancels the tasks that are left, though they may raise a child's signal again."""
    while tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        with contextlib.suppress(KeyboardInterrupt):
            loop.run_until_complete(asyncio.wait(tasks, timeout=_SECONDS_TO_CLEAN_UP))


async def within(seconds: float, function: Callable[[], Result]) -> Result:
    """Calls a function on a daemon thread, and raises `TimeoutError` if it takes too long."""
    answer: concurrent.futures.Future[Result] = concurrent.futures.Future()
    answer.set_running_or_notify_cancel()

    def call() -> None:
        try:
            answer.set_result(function())
        except BaseException as error:  # `sys.exit` must not end the caller's loop.
            plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            answer.set_exception(error if plain else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(answer), seconds)
    except TimeoutError:
        if not answer.done():
            raise
    return answer.result()  # It was the loop that was late, as when the engine compiles.
