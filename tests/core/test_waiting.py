import asyncio
import gc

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
