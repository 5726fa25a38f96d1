"""Generated games that can search for their own solution, and the expert that follows it."""

import abc
import copy
import random
from collections.abc import Sequence
from typing import Self

from jaxplan.core import turns
from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice, Outcome, Slip
from jaxplan.core.simulations import plan_thought
from jaxplan.envs.levels import Generated

_FORM = """\
Each turn, reply with a line that starts with "Thought:" and then a line that starts with \
"Action:"."""


class Solvable(Generated):
    """A game that can find its own solution. Its `clone` is a shallow copy.

    The agent is told the `rules`, and the `legend` of the text form or the `look` of the picture.
    """

    rules: str
    legend: str
    look: str
    form = _FORM

    @abc.abstractmethod
    def start(self, task: str) -> str:
        """Sets the state, and returns the opening observation."""

    @abc.abstractmethod
    def act(self, action: str) -> Outcome:
        """Plays an action in a game that has not ended."""

    @abc.abstractmethod
    def solution(self) -> tuple[str, ...]:
        """The expert's plan from here. Empty if it has none."""

    def thought(self, plan: Sequence[str]) -> str:
        return plan_thought(plan)

    def reset(self, task: str) -> str:
        self._ended: Outcome | None = None
        return self.start(task)

    def step(self, action: str) -> Outcome:
        outcome = self._ended or self.act(action)
        self._ended = outcome if outcome.done else None
        return outcome

    def instruction(self) -> str:
        return f"{self.rules} {self.look if self.shows_images else self.legend} {self.form}"

    def clone(self) -> Self:
        return copy.copy(self)

    def expert(self) -> Expert:
        return _Planner(self)


class _Planner(Expert):
    def __init__(self, env: Solvable) -> None:
        self._env = env

    def advise(self) -> Advice:
        if not (plan := self._env.solution()):
            anything = self._env.admissible_actions()[0]
            return Advice("I see no way to win.", anything, "there is no way to win", "try a move")
        thought = self._env.thought(plan)
        return Advice(thought, plan[0], "the goal is known", "plan to the end first")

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
        return Slip(turns.plain_turn(self._env.thought([action, *plan[1:]]), action))
