"""A process that runs the official simulator: a JSON request a line in, and a JSON answer out.

It leads a process group that holds its Java process too. When its input ends, as it does however
the parent dies, it kills that group.
"""

import json
import os
import queue
import signal
import sys
import threading
from typing import Any, TextIO


class Simulator:
    """Calls the server itself, because the package's `step` also lists every valid action."""

    def __init__(self) -> None:
        from scienceworld import ScienceWorldEnv

        self._env = ScienceWorldEnv()

    def load(self, name: str, variation: int, gold: bool) -> dict[str, Any]:
        if not 0 <= variation < self._env.get_max_variations(name):
            raise ValueError(f"there is no variation {variation} of {name}")
        self._env.load(name, variation, "easy", generateGoldPath=gold)
        path = self._env.get_gold_action_sequence() if gold else []
        self._env.server.reset()
        return self.step("look around") | {"task": self._env.taskdescription(), "gold": path}

    def step(self, action: str) -> dict[str, Any]:
        server = self._env.server
        text = server.step(action)
        return {
            "text": text,
            "score": round(100 * server.getScore()),
            "done": server.getCompleted(),
        }

    def actions(self) -> list[str]:
        return self._env.get_valid_action_object_combinations()


def _serve(requests: "queue.SimpleQueue[str]", answers: TextIO) -> None:
    try:
        simulator = Simulator()
        while True:
            method, *arguments = json.loads(requests.get())
            try:
                answer = {"value": getattr(simulator, method)(*arguments)}
            except ValueError as error:
                answer = {"refused": str(error)}
            print(json.dumps(answer), file=answers, flush=True)
    except Exception as error:
        print(json.dumps({"failed": repr(error)}), file=answers, flush=True)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints is no answer.
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_serve, args=(requests, answers), daemon=True).start()
    for line in sys.stdin:
        requests.put(line)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
