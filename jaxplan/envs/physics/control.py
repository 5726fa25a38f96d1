"""What navigation and the tabletop share: generated tasks, two forms, and a planning expert."""

import abc
import copy
import random
from collections.abc import Sequence
from typing import Self

from jaxplan.core import turns
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Outcome, Slip
from jaxplan.core.simulations import plan_thought
from jaxplan.envs import levels
from jaxplan.envs.physics.rendering import require_rendering

_FORM = """\
Each turn, reply with a line that starts with "Thought:" and then a line that starts with \
"Action:"."""


class ControlTask(Environment):
    """A subclass replaces its state and never changes it in place, so a shallow copy is a clone.

    `legend` explains the text form, and `look` the picture.
    """

    splits, shows_images = tuple(levels.SIZES), False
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
    def solution(self) -> tuple[str, ...]:
        """The expert's plan from here. Empty if it has none."""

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
        return f"{self.rules} {self.look if self.shows_images else self.legend} {_FORM}"

    def parse_action(self, text: str) -> str | None:
        words = (turns.last_action(text) or "").lower().strip(" .*\"'`").split()
        return self.spelled(" ".join(words)) if words else None

    def clone(self) -> Self:
        return copy.copy(self)

    def expert(self) -> Expert:
        return _Planner(self)


class _Planner(Expert):
    def __init__(self, env: ControlTask) -> None:
        self._env = env

    def advise(self) -> Advice:
        if not (plan := self._env.solution()):
            anything = self._env.admissible_actions()[0]
            return Advice("I see no way to win.", anything, "there is no way to win", "try a move")
        return Advice(plan_thought(plan), plan[0], "the goal is known", "plan to the end first")

    def critique(self, action: str | None) -> str:
        return f"The best plan doesn't start with {action}." if action else "Give an action."

    def slip(self, rng: random.Random, rate: float) -> Slip | None:
        """A wrong action, after which the task can still be won."""
        if rng.random() >= rate or not (plan := self._env.solution()):
            return None
        action = rng.choice([each for each in self._env.admissible_actions() if each != plan[0]])
        twin = self._env.clone()
        twin.shows_images = False  # Nobody looks at it.
        if twin.step(action).done or not twin.solution():
            return None
        return Slip(turns.plain_turn(plan_thought([action, *plan[1:]]), action))
