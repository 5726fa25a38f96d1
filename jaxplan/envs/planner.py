"""The expert of an environment that can search for its own solution."""

import abc
import random
from collections.abc import Sequence

from jaxplan.core import turns
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Slip
from jaxplan.core.simulations import plan_thought

FORM = """\
Each turn, reply with a line that starts with "Thought:" and then a line that starts with \
"Action:"."""


class Solvable(Environment):
    """An environment that can find its own solution. With `shows_images`, it shows pictures."""

    shows_images = False

    @abc.abstractmethod
    def solution(self) -> tuple[str, ...]:
        """The expert's plan from here. Empty if it has none."""

    def thought(self, plan: Sequence[str]) -> str:
        return plan_thought(plan)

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
