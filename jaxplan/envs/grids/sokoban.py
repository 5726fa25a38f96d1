"""Sokoban, on generated rooms with one box."""

import functools
import random

from jaxplan.core.records import Outcome
from jaxplan.envs.grids.game import GridGame
from jaxplan.envs.grids.moves import Board, Cell, cells, pushed
from jaxplan.envs.grids.solver import Boxes, Room, solve
from jaxplan.envs.levels import SIZES, number_of, split_of

_SIDE, _MOST_WALLS, _SHORTEST, _LONGEST = 6, 3, 4, 10


class Sokoban(GridGame):
    name, max_steps = "sokoban", 15
    rules = (
        "Push every box onto a target. You can't pull a box, or push two at once. If a box gets "
        "stuck where it can reach no target, you lose."
    )
    legend = (
        "On the board, @ is you, $ a box, . a target, # a wall and _ floor. On a target, a box is "
        "* and you are +."
    )
    look = "In the picture, you are the blue disc, boxes are orange and targets are red rings."

    def level(self, task: str) -> Board:
        split, number = task.partition("/")[0], number_of(task)
        return super().level(task) if split == "train" else _held_out(type(self), split)[number]

    def draw_level(self, rng: random.Random, split: str) -> Board | None:
        inside = [(y, x) for y in range(1, _SIDE - 1) for x in range(1, _SIDE - 1)]
        player, box, target, *walls = rng.sample(inside, 3 + rng.randint(1, _MOST_WALLS))
        if split_of([[target], walls]) != split:
            return None
        room, boxes = Room(frozenset(inside) - set(walls), frozenset([target])), frozenset([box])
        if not _SHORTEST <= len(solve(room, player, boxes)) <= _LONGEST:
            return None
        return _rows(room, player, boxes, (_SIDE, _SIDE))

    def set_up(self, level: Board, task: str) -> None:
        self._room = Room(frozenset(cells(level, "_@+$*.")), frozenset(cells(level, ".*+")))
        self._player, self._boxes = cells(level, "@+")[0], frozenset(cells(level, "$*"))
        self._size = len(level), len(level[0])
        self._plan: tuple[str, ...] = ()

    def move(self, move: str) -> Outcome | None:
        # A greedy search from the next position may find another way, and then go in circles.
        self._plan = self._plan[1:] if self._plan[:1] == (move,) else ()
        self._player, self._boxes = pushed(self._room.floor, self._player, self._boxes, move)
        if self._boxes == self._room.targets:
            return Outcome("Every box is on a target.", 1.0, done=True, success=True)
        return None if self._boxes <= self._room.live else Outcome("A box is stuck.", done=True)

    def board(self) -> Board:
        return _rows(self._room, self._player, self._boxes, self._size)

    def solution(self) -> tuple[str, ...]:
        self._plan = self._plan or solve(self._room, self._player, self._boxes)
        return self._plan


class SokobanInPictures(Sokoban):
    name, shows_images = "sokoban-image", True


@functools.cache
def _held_out(kind: type[Sokoban], split: str) -> list[Board]:
    """Draws all of a held-out split's levels together, since one by one they would repeat."""
    game, rng = kind(), random.Random(split)
    found: dict[Board, None] = {}
    while len(found) < SIZES[split]:
        if level := game.draw_level(rng, split):
            found[level] = None
    return list(found)


def _rows(room: Room, player: Cell, boxes: Boxes, size: tuple[int, int]) -> Board:
    def sign(cell: Cell) -> str:
        signs = "@+" if cell == player else "$*" if cell in boxes else "_."
        return signs[cell in room.targets] if cell in room.floor else "#"

    return tuple("".join(sign((y, x)) for x in range(size[1])) for y in range(size[0]))
