"""Keeps an environment that is slow, or hangs, from holding up other episodes.

Each instance is made and called on one thread of its own. The caller waits there for as long as a
call computes, so quick environments run one call at a time, in a fixed order, and need not be
thread-safe. Only calls that wait for something overlap. Built-in environments need no thread.
"""

import asyncio
import collections
import concurrent.futures
import contextlib
import functools
import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

from jaxplan.core.errors import EnvironmentFailedError, in_environment, raise_mistake_in
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import (
    AsyncEnvironment,
    Environment,
    Expert,
    MakeEnvironment,
    Simulating,
)
from jaxplan.core.records import Outcome
from jaxplan.rollout.jobs import StartAgainError
from jaxplan.rollout.limits import DEFAULT_LIMITS, Limits
from jaxplan.rollout.workers import Worker, all_workers, take_worker

Result = TypeVar("Result")

# In seconds. A call counts as waiting once it has been all but idle for `_PATIENCE`. If the last
# few calls of a method each waited for `_LEAST_WAIT`, the next is expected to.
_PATIENCE, _LEAST_WAIT, _IDLE_SHARE, _CALLS_REMEMBERED = 0.1, 0.005, 0.1, 3
# What `sqlite3` and `signal` say when they are used from another thread than their own.
_WRONG_THREAD = re.compile(r"object was created in thread id (\d+)|only works in main thread")


class Guard:
    """Makes environments whose calls have a time limit, and learns where they can be called."""

    def __init__(self, make_env: MakeEnvironment, limits: Limits) -> None:
        self.make_env, self.timeout = make_env, limits.step_timeout
        self.place: Literal["own", "caller"] | Worker = "own"
        self.waited: dict[str, collections.deque[bool]] = collections.defaultdict(
            lambda: collections.deque([False], _CALLS_REMEMBERED)
        )

    def __call__(self) -> Environment:
        """An environment that plain code can call. Only `overlapping` lets its calls overlap."""
        seat = Seat(self)
        env = seat.adopt(seat.wait("constructor", self.make_env))
        return env if isinstance(env, Simulating) else seat.proxy(env)


def guarded(make_env: MakeEnvironment, limits: Limits = DEFAULT_LIMITS) -> Guard:
    return make_env if isinstance(make_env, Guard) else Guard(make_env, limits)


class Seat:
    """Where one episode's environment is called. What goes wrong there is an outside fault."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._place = guard, guard.place
        self._has_process = self._is_async = False
        self._worker = guard.place if isinstance(guard.place, Worker) else None
        self._overdue: concurrent.futures.Future[Any] | None = None
        self._give_back: Callable[[], object] = lambda: None
        if guard.place == "own":
            self._worker = take_worker()
            self._give_back = weakref.finalize(self, self._worker.give_back)

    async def make(self) -> Environment:
        return self.adopt(await self.call("constructor", self._guard.make_env))

    def adopt(self, env: Environment) -> Environment:
        """Settles where a new environment is called."""
        parts = getattr(env, "unwrapped_parts", [env])
        self._has_process, self._is_async = bool(env.worker_limit), hasattr(env, "step_async")
        if self._worker and any(part.main_thread for part in parts):
            self._guard.place = "caller"
            raise StartAgainError("The environment was made on another thread than it asks for.")
        if self._is_async or all(map(_is_quick, parts)):
            self._guard.place, self._worker = "caller", None
            self._give_back()
        elif isinstance(env, Simulating) and hasattr(env, "inner"):
            env.inner = self.proxy(env.inner)  # A world model clones it from the caller's thread.
        return env

    async def call(self, name: str, function: Callable[[], Result]) -> Result:
        """Other episodes go on while the call waits. `name` is the method, for errors."""
        if not self._worker or self._place != "own":
            return self.wait(name, function)
        deadline = time.monotonic() + self._guard.timeout
        will_wait = self._has_process or all(self._guard.waited[name])
        answer = self._worker.submit(functools.partial(self._timed, name, function))
        while not (will_wait or answer.done()) and time.monotonic() < deadline:
            used = time.process_time()
            concurrent.futures.wait([answer], _PATIENCE)
            will_wait = time.process_time() - used < _IDLE_SHARE * _PATIENCE
        if not answer.done():
            with contextlib.suppress(Exception):  # The answer itself says what happened.
                await asyncio.wait_for(asyncio.wrap_future(answer), deadline - time.monotonic())
        return self._result(name, answer)

    def wait(self, name: str, function: Callable[[], Result]) -> Result:
        """The same as `call`, but it holds up the caller."""
        if not self._worker or self._worker is threading.current_thread():
            with in_environment():
                self._heed(result := function())
            return result
        if self._overdue and not self._overdue.done():
            raise EnvironmentFailedError("An earlier call of the environment has not returned.")
        answer = self._worker.submit(functools.partial(self._timed, name, function))
        concurrent.futures.wait([answer], self._guard.timeout)
        return self._result(name, answer)

    async def step(self, env: Environment, action: str) -> Outcome:
        if not self._is_async:
            return await self.call("step", lambda: env.step(action))
        # The built-in ones wait for tools and servers, which have limits of their own.
        limit = asyncio.timeout(None if _is_quick(env) else self._guard.timeout)
        try:
            with in_environment():
                async with limit:
                    return await cast(AsyncEnvironment, env).step_async(action)
        except EnvironmentFailedError:
            if limit.expired():
                raise _too_slow("step", self._guard.timeout) from None
            raise

    async def leave(self, close: Callable[[], object]) -> None:
        """An episode's result stands, whatever becomes of `close`."""
        if self._worker and self._worker.is_busy:
            self._worker.submit(close)  # In case the call ever returns.
        else:
            with contextlib.suppress(Exception):
                await self.call("close", close)
        self._give_back()

    def proxy(self, target: Result) -> Result:
        return cast(Result, _Proxy(self, target)) if self._worker else target

    def _heed(self, said: object) -> None:
        """Moves all episodes to the thread that a shared object needs, if `said` tells of one.

        An environment may catch that error and show it to the agent, so observations count too.
        """
        text = said.observation if isinstance(said, Outcome) else said
        if not (self._worker and isinstance(text, str) and (found := _WRONG_THREAD.search(text))):
            return
        owner = next((worker for worker in all_workers() if str(worker.ident) == found[1]), None)
        self._guard.place = owner or "caller"
        warn_once(
            "The environment's episodes share an object that works on only one thread, so its "
            f"steps don't overlap{'' if owner else ', and have no time limit'}."
        )
        raise StartAgainError(text)

    def _timed(self, name: str, function: Callable[[], Result]) -> Result:
        started, used = time.monotonic(), time.thread_time()
        try:
            with in_environment():
                return function()
        finally:
            took, used = time.monotonic() - started, time.thread_time() - used
            self._guard.waited[name].append(took > _LEAST_WAIT and used < _IDLE_SHARE * took)

    def _result(self, name: str, answer: concurrent.futures.Future[Result]) -> Result:
        if not answer.done():
            self._overdue = answer
            raise _too_slow(name, self._guard.timeout)
        error = answer.exception()
        if isinstance(error, asyncio.CancelledError):  # Of a loop that the environment runs.
            raise EnvironmentFailedError(repr(error))
        self._heed(str(error) if error else answer.result())
        return answer.result()


class _Proxy:
    """Makes the calls of an environment, and of its clones and experts, at their seat."""

    def __init__(self, seat: Seat, target: object) -> None:
        self._seat, self._target = seat, target

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            try:
                result = self._seat.wait(name, lambda: found(*arguments, **options))
            except EnvironmentFailedError as error:
                raise_mistake_in(error)
                raise
            return self._seat.proxy(result) if isinstance(result, Environment | Expert) else result

        return call if callable(found := getattr(self._target, name)) else found


async def overlapping(env: Environment, name: str, function: Callable[[], Result]) -> Result:
    """Makes a call that uses `env`. If a guard made that, other jobs go on while the call waits."""
    return await env._seat.call(name, function) if isinstance(env, _Proxy) else function()


def _is_quick(env: Environment) -> bool:
    is_ours = type(env).__module__.startswith("jaxplan.") and not env.name.startswith("gymnasium:")
    return is_ours and not env.worker_limit


def _too_slow(name: str, seconds: float) -> EnvironmentFailedError:
    return EnvironmentFailedError(
        f"The environment's {name} gave no answer in eval.step_timeout={seconds:g} seconds."
    )
