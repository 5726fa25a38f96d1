"""FrozenLake. Gymnasium makes the moves, on maps whose start and goal may be anywhere."""

import copy
import random
from typing import Self

import gymnasium

from jaxplan.core.records import Outcome
from jaxplan.envs.grids.game import GridGame
from jaxplan.envs.grids.moves import Board, cells, routes
from jaxplan.envs.levels import split_of

_GYMNASIUM_MOVES = ("left", "down", "right", "up")
_SIDE, _HOLES, _SHORTEST, _LONGEST = 6, 11, 4, 10


class FrozenLake(GridGame):
    name, max_steps, grip = "frozenlake", 15, 1.0
    rules = "Cross a frozen lake to the goal. If you step into a hole, you lose."
    legend = "On the board, @ is you, G the goal, H a hole and _ ice."
    look = "In the picture, you are the blue disc, the goal is green and the holes are black."

    def draw_level(self, rng: random.Random, split: str) -> Board | None:
        places = [(y, x) for y in range(_SIDE) for x in range(_SIDE)]
        start, goal, *holes = rng.sample(places, 2 + _HOLES)
        if split_of([[goal], holes]) != split:
            return None
        route = routes(start, set(places).difference(holes).__contains__).get(goal, ())
        signs = {start: "S", goal: "G"} | dict.fromkeys(holes, "H")
        rows = tuple("".join(signs.get((y, x), "F") for x in range(_SIDE)) for y in range(_SIDE))
        return rows if _SHORTEST <= len(route) <= _LONGEST else None

    def set_up(self, level: Board, task: str) -> None:
        ice = {"is_slippery": self.grip < 1, "success_rate": self.grip}
        lake = gymnasium.make("FrozenLake-v1", desc=list(level), **ice)
        self._level, self._lake = level, lake.unwrapped
        self._lake.reset(seed=random.Random(f"ice {task}").getrandbits(32))

    def move(self, move: str) -> Outcome | None:
        _, reward, ended, _, _ = self._lake.step(_GYMNASIUM_MOVES.index(move))
        if not ended:
            return None
        said = "You reach the goal." if reward else "You fall into a hole."
        return Outcome(said, float(reward), done=True, success=bool(reward))

    def board(self) -> Board:
        signs = list("".join(self._level).translate(str.maketrans("SF", "__")))
        signs[self._lake.s] = "@"
        return tuple("".join(signs[at : at + _SIDE]) for at in range(0, len(signs), _SIDE))

    def solution(self) -> tuple[str, ...]:
        safe = set(cells(self._level, "SFG"))
        found = routes(divmod(int(self._lake.s), _SIDE), safe.__contains__)
        return () if self._ended else found.get(cells(self._level, "G")[0], ())

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._lake = copy.copy(self._lake)
        twin._lake.np_random = copy.deepcopy(self._lake.np_random)
        return twin

    def imagined(self, seed: int) -> Self:
        twin = self.clone()
        twin._lake.np_random = gymnasium.utils.seeding.np_random(seed)[0]
        return twin


class FrozenLakeInPictures(FrozenLake):
    name, shows_images = "frozenlake-image", True


class SlipperyLake(FrozenLake):
    """A lake on which moves may slip. Its expert takes the shortest way as if none did."""

    name, max_steps, grip = "frozenlake-slippery", 30, 0.8
    rules = f"{FrozenLake.rules} One move in five slips to one side."
