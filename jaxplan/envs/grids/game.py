"""What the games on a grid share: four moves, and a board to show."""

import abc
import dataclasses
import random
import re
from collections.abc import Sequence

from jaxplan.core import images, turns
from jaxplan.core.records import Outcome
from jaxplan.core.simulations import plan_thought
from jaxplan.envs import levels
from jaxplan.envs.grids.moves import MOVES, Board
from jaxplan.envs.grids.picture import drawn
from jaxplan.envs.planner import FORM, Solvable

_BEFORE_MOVE = re.compile(r"^(step \d+:? |\d+[.)] )?(move )?")
_FORM = f"{FORM} An action is one of: up, down, left, right."


class GridGame(Solvable):
    """A game on a grid. `legend` explains the signs of its text, and `look` its picture."""

    splits = tuple(levels.SIZES)
    example_plan = ("up", "left", "left")
    goal: str
    legend: str
    look: str

    @abc.abstractmethod
    def draw_level(self, rng: random.Random, split: str) -> Board | None:
        """Draws a level. None if it is too easy, can't be won, or belongs to another split."""

    @abc.abstractmethod
    def start(self, level: Board, task: str) -> None: ...

    @abc.abstractmethod
    def move(self, move: str) -> Outcome | None:
        """Makes a move, and returns the outcome if that ends the game."""

    @abc.abstractmethod
    def board(self) -> Board: ...

    def level(self, task: str) -> Board:
        return levels.first_drawn(task, lambda rng: self.draw_level(rng, task.partition("/")[0]))

    def tasks(self, split: str) -> Sequence[str]:
        return levels.task_names(split)

    def fingerprint(self, split: str) -> str:
        return levels.levels_hash(split, self.level)

    def reset(self, task: str) -> str:
        self._ended: Outcome | None = None
        self._moves_made = 0
        self.start(self.level(task), task)
        return self._observation()

    def step(self, action: str) -> Outcome:
        if not self._ended and action not in MOVES:
            return Outcome(f"That is no move. Give one of: {', '.join(MOVES)}.", valid=False)
        self._moves_made += 1
        if not self._ended and (ended := self.move(action)):
            last = f"\n{self._observation()}" * self.shows_images
            self._ended = dataclasses.replace(ended, observation=ended.observation + last)
        return self._ended or Outcome(self._observation())

    def instruction(self) -> str:
        return f"{self.goal} {self.look if self.shows_images else self.legend} {_FORM}"

    def parse_action(self, text: str) -> str | None:
        return _BEFORE_MOVE.sub("", turns.plain_action(text).strip(" .\"'")) or None

    def admissible_actions(self) -> Sequence[str]:
        return tuple(MOVES)

    def origin(self, split: str) -> str:
        return f"generated levels of {self.name}"

    def thought(self, plan: Sequence[str]) -> str:
        """States the plan with numbered moves, by which a small model can keep its place."""
        numbered = enumerate(plan, self._moves_made + 1)
        return plan_thought([f"step {number} {move}" for number, move in numbered])

    def _observation(self) -> str:
        if self.shows_images:
            return f"The board:\n{images.from_picture(drawn(self.board()))}"
        return "\n".join(["The board:", *(f" {' '.join(row)}" for row in self.board())])
