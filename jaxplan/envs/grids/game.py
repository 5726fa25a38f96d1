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
from jaxplan.envs.planner import Solvable

_BEFORE_MOVE = re.compile(r"^(step \d+:? |\d+[.)] )?(move )?")


class GridGame(Solvable):
    example_plan = ("up", "left", "left")
    form = f"{Solvable.form} An action is one of: up, down, left, right."

    @abc.abstractmethod
    def draw_level(self, rng: random.Random, split: str) -> Board | None:
        """Draws a level. None if it is too easy, can't be won, or belongs to another split."""

    @abc.abstractmethod
    def set_up(self, level: Board, task: str) -> None: ...

    @abc.abstractmethod
    def move(self, move: str) -> Outcome | None:
        """Makes a move, and returns the outcome if that ends the game."""

    @abc.abstractmethod
    def board(self) -> Board: ...

    def level(self, task: str) -> Board:
        return levels.first_drawn(task, lambda rng: self.draw_level(rng, task.partition("/")[0]))

    def start(self, task: str) -> str:
        self._moves_made = 0
        self.set_up(self.level(task), task)
        return self._observation()

    def act(self, action: str) -> Outcome:
        if action not in MOVES:
            return Outcome(f"That is no move. Give one of: {', '.join(MOVES)}.", valid=False)
        self._moves_made += 1
        if not (ended := self.move(action)):
            return Outcome(self._observation())
        last = f"\n{self._observation()}" * self.shows_images
        return dataclasses.replace(ended, observation=ended.observation + last)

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
