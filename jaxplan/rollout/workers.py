"""Threads that make one call after another. A call that hangs keeps no process from exiting."""

import concurrent.futures
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Worker(threading.Thread):
    """A thread for environments' calls. It never ends, as what it made may work on no other."""

    def __init__(self) -> None:
        super().__init__(name="jaxplan-environment", daemon=True)
        self._calls: queue.SimpleQueue[tuple[Any, Callable[[], Any]]] = queue.SimpleQueue()
        self._last: concurrent.futures.Future[Any] | None = None
        self.start()

    @property
    def is_busy(self) -> bool:
        return bool(self._last and not self._last.done())

    def submit(self, function: Callable[[], Result]) -> concurrent.futures.Future[Result]:
        self._last = answer = concurrent.futures.Future[Result]()
        answer.set_running_or_notify_cancel()
        context = contextvars.copy_context()
        self._calls.put((answer, lambda: context.run(function)))
        return answer

    def run(self) -> None:
        while True:
            _answer(*self._calls.get())

    def give_back(self) -> None:
        if not self.is_busy:
            self._last = None
            _idle.append(self)


_idle: list[Worker] = []


def take_worker() -> Worker:
    try:
        return _idle.pop()
    except IndexError:
        return Worker()


def all_workers() -> list[Worker]:
    return [thread for thread in threading.enumerate() if isinstance(thread, Worker)]


def _answer(answer: concurrent.futures.Future[Result], function: Callable[[], Result]) -> None:
    try:
        answer.set_result(function())
    except BaseException as error:
        answer.set_exception(error)
