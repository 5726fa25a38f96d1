"""What navigation and the tabletop share: generated tasks, in text or in pictures."""

import abc
import copy
from collections.abc import Sequence
from typing import Self

from jaxplan.core import turns
from jaxplan.core.records import Outcome
from jaxplan.envs import levels
from jaxplan.envs.physics.rendering import require_rendering
from jaxplan.envs.planner import FORM, Solvable


class ControlTask(Solvable):
    """A task in 3D. A subclass never changes its state in place, so a shallow copy is a clone.

    `legend` explains the text form, and `look` the picture.
    """

    splits = tuple(levels.SIZES)
    kinds: tuple[str, ...]
    rules: str
    legend: str
    look: str

    @abc.abstractmethod
    def level(self, task: str) -> object: ...

    @abc.abstractmethod
    def start(self, task: str) -> str:
        """Sets the state, and returns the goal in words."""

    @abc.abstractmethod
    def act(self, action: str) -> Outcome: ...

    @abc.abstractmethod
    def view(self) -> str: ...

    @abc.abstractmethod
    def spelled(self, action: str) -> str:
        """The one spelling of an action that is given in lower case."""

    def tasks(self, split: str) -> Sequence[str]:
        return levels.task_names(split)

    def task_type(self, task: str) -> str:
        return self.kinds[levels.number_of(task) % len(self.kinds)]

    def fingerprint(self, split: str) -> str:
        if self.shows_images:
            require_rendering()
        return levels.levels_hash(split, self.level)

    def reset(self, task: str) -> str:
        self._ended: Outcome | None = None
        goal = self.start(task)
        return f"{self.view()}\nTask: {goal}"

    def step(self, action: str) -> Outcome:
        outcome = self._ended or self.act(action)
        self._ended = outcome if outcome.done else None
        return outcome

    def instruction(self) -> str:
        return f"{self.rules} {self.look if self.shows_images else self.legend} {FORM}"

    def parse_action(self, text: str) -> str | None:
        words = turns.plain_action(text).strip(" .\"'").split()
        return self.spelled(" ".join(words)) if words else None

    def clone(self) -> Self:
        return copy.copy(self)
