"""Generated rooms, where a walker can go in them, and its best routes to the target."""

import dataclasses
import heapq
import itertools
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import mujoco

from jaxplan.envs.physics.sight import Camera, Stage
from jaxplan.envs.physics.solids import (
    COLOURS,
    SHAPES,
    Solid,
    compiled,
    ruled_floor,
    standing,
    touching,
)

Cell = tuple[int, int]

FLOOR, STRIDE, REACH = "floor", 0.5, 1.0
IN_VIEW, OUT_OF_VIEW = "in view", "out of view"
# Quarter turns to the left: of a move from the heading, and of the heading itself.
MOVES = {"move forward": 0, "move left": 1, "move right": 3, "move back": 2}
TURNS = {"turn left": 1, "turn right": 3}
ACTIONS = (*MOVES, *TURNS)

_UNDOING = ("move back", "move right", "move left", "move forward", "turn right", "turn left")
_HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_SIDE, _BODY_RADIUS, _OBJECT_RADIUS, _EYE_HEIGHT = 6.0, 0.2, 0.2, 1.0
_CELLS = tuple(itertools.product(range(-5, 6), range(-5, 6)))
_SHORTEST, _LONGEST, _BLIND_COST, _PLAIN_SIGHT = 5, 12, 3, 6


class Pose(NamedTuple):
    cell: Cell
    heading: int

    def camera(self) -> Camera:
        x, y = self.cell
        return Camera((x * STRIDE, y * STRIDE, _EYE_HEIGHT), 90 * self.heading, -20, 90)


class Room:
    """A furnished room, which never changes. `passages` are the moves that hit nothing."""

    def __init__(self, furniture: list[Solid], target: Solid) -> None:
        solids = [*_walls(), *furniture]
        self.target, self.passages = target, _passages(solids)
        self.stage = Stage([*ruled_floor(FLOOR, _SIDE, 12, (0.82, 0.78, 0.7)), *solids])
        self.goals = self._goals()
        self._best = self._best_actions()

    def after(self, pose: Pose, action: str) -> Pose:
        if action in TURNS:
            return Pose(pose.cell, (pose.heading + TURNS[action]) % 4)
        cell = _beside(pose.cell, pose.heading + MOVES[action])
        return Pose(cell, pose.heading) if (pose.cell, cell) in self.passages else pose

    def route(self, pose: Pose) -> tuple[str, ...]:
        """The best actions from a pose to the target. Empty at a goal, or if none is in reach."""
        actions = []
        while action := self._best.get(pose):
            actions.append(action)
            pose = self.after(pose, action)
        return tuple(actions)

    def faces_target(self, pose: Pose) -> bool:
        (x, y), (along_x, along_y) = pose.cell, _HEADINGS[pose.heading]
        east, north = self.target.position[0] - x * STRIDE, self.target.position[1] - y * STRIDE
        return east * along_x + north * along_y >= abs(north * along_x - east * along_y)

    def in_line_with_target(self, cells: Sequence[Cell], height: float) -> list[Cell]:
        """The cells from which, at this height, nothing comes before the target's centre."""
        starts = [(x * STRIDE, y * STRIDE, height) for x, y in cells]
        hits = self.stage.first_hits(starts, self.target.position)
        return [cell for cell, hit in zip(cells, hits, strict=True) if hit is self.target]

    def _goals(self) -> frozenset[Cell]:
        """The cells that are near the target, with no obstacle in between."""
        there = self.target.position[:2]
        near = [
            (x, y) for x, y in _CELLS if 0 < math.dist((x * STRIDE, y * STRIDE), there) <= REACH
        ]
        return frozenset(self.in_line_with_target(near, _OBJECT_RADIUS))

    def _best_actions(self) -> dict[Pose, str]:
        """Dijkstra's search, back from the goals.

        A move costs more while facing away, or the best route would often be walked backwards.
        """
        best: dict[Pose, str] = {}
        queue = [(0, -1, Pose(cell, way)) for cell in sorted(self.goals) for way in range(4)]
        while queue:
            cost, rank, pose = heapq.heappop(queue)
            if pose in best:
                continue
            best[pose] = ACTIONS[rank] if cost else ""
            for rank, undoing in enumerate(_UNDOING):
                if (before := self.after(pose, undoing)) not in best:
                    price = 1 if undoing in TURNS or self.faces_target(before) else _BLIND_COST
                    heapq.heappush(queue, (cost + price, rank, before))
        return best


@dataclasses.dataclass(frozen=True)
class Level:
    furniture: tuple[Solid, ...]
    target: Solid
    start: Pose
    room: Room = dataclasses.field(repr=False, compare=False)


def draw_level(rng: random.Random, kind: str) -> Level | None:
    """Draws a room and a start from which the target is seen, at once or after turning."""
    furniture = _furniture(rng)
    room = Room(furniture, target := furniture[-1])
    for cell in room.in_line_with_target(rng.sample(_CELLS, len(_CELLS)), _EYE_HEIGHT):
        facing = max((Pose(cell, heading) for heading in range(4)), key=room.faces_target)
        start = facing if kind == IN_VIEW else Pose(cell, (facing.heading + rng.randint(1, 3)) % 4)
        if not _SHORTEST <= len(room.route(start)) <= _LONGEST:
            continue
        if len(room.stage.seen(facing.camera()).get(target, ())) >= _PLAIN_SIGHT and (
            kind == IN_VIEW or target not in room.stage.seen(start.camera())
        ):
            return Level(tuple(furniture), target, start, room)
    return None


def _furniture(rng: random.Random) -> list[Solid]:
    """Obstacles and then objects, of which none overlap."""
    solids: list[Solid] = []

    def free_place(half_x: float, half_y: float) -> tuple[float, float]:
        while True:
            x, y = (round(rng.uniform(h - 2.9, 2.9 - h), 2) for h in (half_x, half_y))
            if all(
                abs(x - other.position[0]) > half_x + other.size[0] + 0.2
                or abs(y - other.position[1]) > half_y + other.size[1] + 0.2
                for other in solids
            ):
                return x, y

    for name, size, height, colour in (
        *[("partition", (0.05, 0.8), 0.75, (0.42, 0.45, 0.5))] * 2,
        *[("bench", (0.2, 0.65), 0.15, (0.45, 0.32, 0.22))] * 4,
    ):
        halves = rng.sample(size, 2)
        solids.append(Solid(name, "box", (*halves, height), (*free_place(*halves), height), colour))
    for name in rng.sample(list(COLOURS), 4):
        place = free_place(_OBJECT_RADIUS, _OBJECT_RADIUS)
        solids.append(standing(name, rng.choice(list(SHAPES)), *place, _OBJECT_RADIUS))
    return solids


def _walls() -> list[Solid]:
    half, out, pale = _SIDE / 2, _SIDE / 2 + 0.05, (0.92, 0.93, 0.95)
    sizes = ((0.05, half, 1.5), (half, 0.05, 1.5)) * 2
    return [
        Solid("wall", "box", size, (x * out, y * out, 1.5), pale)
        for size, (x, y) in zip(sizes, _HEADINGS, strict=True)
    ]


def _passages(solids: list[Solid]) -> frozenset[tuple[Cell, Cell]]:
    """Finds the moves that hit nothing. The walker is a ball, so a move sweeps a capsule."""
    model = compiled(solids, [Solid("sweep", "capsule", (_BODY_RADIUS, STRIDE / 2), (0, 0, 0))])
    data, found = mujoco.MjData(model), set()
    for cell, (heading, lying) in itertools.product(_CELLS, enumerate([(0, 1, 0), (1, 0, 0)])):
        near = _beside(cell, heading)
        middle = ((a + b) * STRIDE / 2 for a, b in zip(cell, near, strict=True))
        data.qpos = (*middle, _BODY_RADIUS, 1, *lying)
        if not touching(model, data, len(solids)):
            found |= {(cell, near), (near, cell)}
    return frozenset(found)


def _beside(cell: Cell, heading: int) -> Cell:
    x, y = _HEADINGS[heading % 4]
    return cell[0] + x, cell[1] + y
