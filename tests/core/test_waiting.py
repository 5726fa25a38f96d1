import asyncio
import contextlib
import gc
import signal
import threading

import pytest

from jaxplan.core.signals import Terminated
from jaxplan.core.waiting import wait_for


async def with_a_forgotten_task(error):
    async def fail():
        raise error

    tasks = [asyncio.ensure_future(fail())]
    await asyncio.wait(tasks)


def test_a_signal_in_a_task_reaches_the_caller_with_no_traceback_logged(caplog):
    with pytest.raises(Terminated):
        wait_for(with_a_forgotten_task(Terminated))
    gc.collect()
    assert not caplog.records


def test_any_other_error_that_a_task_loses_is_logged(caplog):
    wait_for(with_a_forgotten_task(KeyError))
    gc.collect()
    assert "never retrieved" in caplog.text


def test_it_waits_inside_a_running_loop():
    async def notebook():
        return wait_for(asyncio.sleep(0, "done"))

    assert asyncio.run(notebook()) == "done"


def test_an_interrupt_in_a_notebook_stops_the_work(request):
    # A shell's background jobs start with interrupts ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    ended = []

    async def work():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(30)
        ended.append(True)

    async def notebook():
        await asyncio.sleep(0)
        wait_for(after_a_moment(work))

    with contextlib.closing(asyncio.new_event_loop()) as loop, pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(notebook())
    assert not ended


async def after_a_moment(work):
    await asyncio.sleep(0.2)
    await work()


def test_generators_are_closed_after_a_signal_in_a_child_task():
    closed, kept = [], []

    async def client():
        try:
            yield
        finally:
            closed.append(True)

    async def child():
        raise Terminated

    async def parent():
        kept.append(client())
        await anext(kept[0])
        async with asyncio.TaskGroup() as group:
            group.create_task(child())

    with pytest.raises(Terminated):
        wait_for(parent())
    assert closed


def test_a_task_that_misses_its_cancellation_holds_up_no_error():
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def fail():
        raise KeyError

    async def both():
        await asyncio.gather(stubborn(), fail())

    with pytest.raises(KeyError):
        wait_for(both())
