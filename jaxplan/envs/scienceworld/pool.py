"""The worker processes. An episode has one to itself, and hands it on when it ends."""

import atexit
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from typing import Any

from jaxplan.core.errors import InputError, JaxplanError


class WorkerLostError(JaxplanError):
    """A worker died or hung, and has been killed."""


class Worker:
    seconds_to_answer = 120.0

    def __init__(self) -> None:
        script = os.path.join(os.path.dirname(__file__), "worker.py")
        self.process = subprocess.Popen(
            [sys.executable, "-P", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._answers: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        _alive.add(self)

    def ask(self, method: str, *arguments: object) -> Any:
        try:
            print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
            answer = json.loads(self._answers.get(timeout=self.seconds_to_answer))
        except queue.Empty:
            answer = {"failed": f"no answer in {self.seconds_to_answer:g} s"}
        except (OSError, ValueError):
            answer = {"failed": "it died"}
        except BaseException:  # Its late answer would be taken for the next one.
            self.kill()
            raise
        if "refused" in answer:
            raise InputError(f"ScienceWorld: {answer['refused']}.")
        if "failed" in answer:
            self.kill()
            raise WorkerLostError(f"A ScienceWorld worker was lost: {answer['failed']}.")
        return answer["value"]

    def kill(self) -> None:
        if self in _alive:
            _alive.discard(self)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            with contextlib.suppress(OSError):
                self.process.stdin.close()  # type: ignore[union-attr]

    def _listen(self) -> None:
        with self.process.stdout or contextlib.nullcontext(()) as lines:
            for line in lines:
                self._answers.put(line)
        self._answers.put("")


_alive: set[Worker] = set()
_idle: list[Worker] = []


def take() -> Worker:
    """Takes an idle worker or starts one. The rollout loop limits how many are in use."""
    try:
        return _idle.pop()
    except IndexError:
        return Worker()


def give_back(worker: Worker) -> None:
    if worker in _alive:
        _idle.append(worker)


@atexit.register
def kill_all() -> None:
    _idle.clear()
    for worker in list(_alive):
        worker.kill()
