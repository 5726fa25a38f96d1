"""ScienceWorld as an Environment. A task is a name and a variation, as in `boil/3`."""

import hashlib
import importlib.metadata
import os
import re
import shutil
from collections.abc import Callable, Sequence
from typing import Any

from jaxplan.core import turns
from jaxplan.core.errors import InputError, JaxplanError, require_known
from jaxplan.core.extras import import_extra
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Outcome
from jaxplan.envs.downloads import default_folder
from jaxplan.envs.scienceworld import pool
from jaxplan.envs.scienceworld.expert import GoldExpert, with_teleports
from jaxplan.envs.scienceworld.splits import SPLITS, read_splits, task_name

_INSTRUCTION = """\
You are doing a science experiment in a house. Its rooms are the kitchen, foundry, workshop, \
bathroom, outside, living room, bedroom, greenhouse, art studio and hallway. Each turn, you are \
told what you observe. Reply with a line that starts with "Thought:" and then a line that starts \
with "Action:". The actions are:
teleport to ROOM
look around
look at THING, examine THING, read THING
open THING, close THING, activate THING, deactivate THING
pick up THING, move THING to THING, pour THING into THING, mix THING
connect THING to THING, disconnect THING, use THING on THING
focus on THING
wait, for ten moments, and wait1, for one
To focus on the wrong thing ends the task."""

_NOT_UNDERSTOOD = "No known action matches that input."
_ROOM = re.compile(r"is called the ([\w ]+)\.")
_STEPS_WITHOUT_A_LIMIT = 100


class ScienceWorld(Environment):
    """ScienceWorld with its `easy` simplification. `data_dir` holds the papers' lists."""

    name, splits = "scienceworld", SPLITS
    _ended: Outcome | None

    def __init__(self, data_dir: str | None = None) -> None:
        import_extra("scienceworld", "scienceworld")
        if not shutil.which("java"):
            raise InputError(
                "ScienceWorld needs `java` on PATH. On Debian: apt install default-jre-headless"
            )
        self._lists = read_splits(default_folder("scienceworld", data_dir))
        self._worker: pool.Worker | None = None
        wanted = os.environ.get("JAXPLAN_SCIENCEWORLD_WORKERS") or str(
            min(16, 2 * (os.cpu_count() or 1))
        )
        if not (wanted.isdecimal() and int(wanted)):
            raise InputError(f"JAXPLAN_SCIENCEWORLD_WORKERS must be 1 or more, not {wanted!r}.")
        self.worker_limit = int(wanted)

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return self._lists.tasks[split]

    def fingerprint(self, split: str) -> str:
        parts = (self.tasks(split), self._lists.step_limits, self.origin(split))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def reset(self, task: str) -> str:
        name, _, variation = task.rpartition("/")
        if not variation.isdecimal():
            raise InputError(f"Name a ScienceWorld task as in boil/3, and not {task!r}.")
        self._task, self._gold = (task_name(name), int(variation)), list[str]()
        self._played, self._scores = list[str](), list[int]()
        self.max_steps = self._lists.step_limits.get(self._task[0], _STEPS_WITHOUT_A_LIMIT)
        self._opening, self._ended = self._ask("load", *self._task, False), None
        return self._opening["task"]

    def step(self, action: str) -> Outcome:
        """Plays an action. The reward is the highest score so far, and a wrong `focus` loses."""
        if self._ended:
            return self._ended
        answer = self._ask("step", action)
        self._played.append(action)
        self._scores.append(score := answer["score"])
        outcome = Outcome(
            answer["text"],
            max(0, self._opening["score"], *self._scores) / 100,
            done=answer["done"] or score < 0,
            success=score >= 100,
            valid=answer["text"].strip() != _NOT_UNDERSTOOD,
        )
        self._ended = outcome if outcome.done else None
        return outcome

    def instruction(self) -> str:
        return _INSTRUCTION

    def origin(self, split: str) -> str:
        return f"ScienceWorld {importlib.metadata.version('scienceworld')}, easy, in ETO's splits"

    def task_type(self, task: str) -> str:
        return task_name(task.rpartition("/")[0])

    def parse_action(self, text: str) -> str | None:
        return turns.plain_action(text).rstrip(". ") or None

    def admissible_actions(self) -> Sequence[str]:
        return self._ask("actions")

    def expert(self) -> Expert:
        """Makes an expert. Its gold path is made once, which restarts and replays the episode."""
        if not self._gold:
            opening = self._surviving(lambda worker: self._replay(worker, gold=True))
            self._gold = with_teleports(opening["gold"])
        room = _ROOM.search(self._opening["text"])
        return GoldExpert(self._gold, room[1] if room else "hallway", self._played)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            pool.give_back(worker)

    def _ask(self, method: str, *arguments: object) -> Any:
        return self._surviving(lambda worker: worker.ask(method, *arguments))

    def _surviving(self, work: Callable[[pool.Worker], Any]) -> Any:
        """Asks a worker. If it is lost, another replays the episode and is asked, once."""
        self._worker = self._worker or pool.take()
        try:
            return work(self._worker)
        except pool.WorkerLostError as error:
            logger.warning(f"{error} Another takes over {'/'.join(map(str, self._task))}.")
            self._worker = pool.Worker()
            self._replay(self._worker, gold=False)
            return work(self._worker)

    def _replay(self, worker: pool.Worker, *, gold: bool) -> dict[str, Any]:
        opening = worker.ask("load", *self._task, gold)
        if [worker.ask("step", action)["score"] for action in self._played] != self._scores:
            raise JaxplanError("ScienceWorld scored the same actions otherwise on a second play.")
        return opening
