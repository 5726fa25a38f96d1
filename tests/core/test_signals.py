import contextlib
import gc
import signal
import time

import pytest

from jaxplan.core.signals import Terminated, deferred_signals, stop_on_signals

pytestmark = pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGTERM, Terminated), (signal.SIGINT, KeyboardInterrupt)]
)


@pytest.fixture(autouse=True)
def interruptible():
    # A shell's background jobs start with interrupts ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def in_a_finalizer(number):
    class Garbage:
        def __del__(self):
            signal.raise_signal(number)

    Garbage()


def in_a_callback_of_the_collector(number):
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(number)

    gc.callbacks.append(callback)
    gc.collect(0)


def in_a_bare_except(number):
    with contextlib.suppress(BaseException):
        signal.raise_signal(number)


def raised_by(work):
    with pytest.raises(KeyboardInterrupt) as caught, stop_on_signals(), stop_on_signals():
        work()
    return caught.type


@pytest.mark.parametrize("send", [in_a_finalizer, in_a_callback_of_the_collector, in_a_bare_except])
def test_a_swallowed_signal_still_stops_the_work_and_lets_it_save(send, number, raised, capsys):
    done = []

    def work():
        try:
            send(number)
            time.sleep(30)
            done.append("work")
        finally:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(0.25)
            done.append("save")

    assert (raised_by(work), done, capsys.readouterr().err) == (raised, ["save"], "")
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_signal_that_a_library_turns_into_its_own_error_is_still_a_signal(number, raised):
    def load():
        try:
            signal.raise_signal(number)
        except BaseException as error:
            raise ImportError from error

    assert raised_by(load) is raised


def test_a_deferred_signal_waits_for_the_step_and_a_swallowed_one_starts_none(number, raised):
    steps = []

    def step():
        with deferred_signals() as signalled:
            signal.raise_signal(number)
            steps.append(signalled.is_set())

    assert raised_by(step) is raised_by(lambda: (in_a_finalizer(number), step())) is raised
    assert steps == [True]
