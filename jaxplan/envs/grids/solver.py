"""Solves Sokoban by best-first search over pushes."""

import dataclasses
import functools
import heapq
import itertools
import math

from jaxplan.envs.grids.moves import MOVES, Cell, moved, routes

Boxes = frozenset[Cell]

_MOST_POSITIONS = 200_000
# With several boxes, shortest solutions take too long to find, so the search is greedier.
_GREED = 10


@dataclasses.dataclass(frozen=True)
class Room:
    floor: frozenset[Cell]
    targets: frozenset[Cell]

    @functools.cached_property
    def pushes(self) -> dict[Cell, dict[Cell, int]]:
        """For each target, how many pushes take a box there from each cell, in an empty room."""
        return {target: self._pulled_from(target) for target in self.targets}

    @functools.cached_property
    def live(self) -> frozenset[Cell]:
        """The cells from which a box can still get to a target."""
        return frozenset(itertools.chain(*self.pushes.values()))

    def _pulled_from(self, target: Cell) -> dict[Cell, int]:
        found = {target: 0}
        for cell in (queue := [target]):
            for move in MOVES:
                box, player = moved(cell, move), moved(cell, move, 2)
                if box not in found and box in self.floor and player in self.floor:
                    found[box] = found[cell] + 1
                    queue.append(box)
        return found


def solve(room: Room, player: Cell, boxes: Boxes) -> tuple[str, ...]:
    """The moves that win, and for one box the fewest. Empty if none are found."""
    several = len(boxes) > 1
    distance = functools.cache(functools.partial(_pushes_needed, room))
    queue: list[tuple[float, tuple[str, ...], Cell, Boxes]] = [(0, (), player, boxes)]
    seen: set[tuple[Cell, Boxes]] = set()
    while queue and len(seen) < _MOST_POSITIONS:
        _, plan, player, boxes = heapq.heappop(queue)
        if boxes == room.targets:
            return plan
        if (player, boxes) in seen:
            continue
        walks = routes(player, (room.floor - boxes).__contains__)
        seen.add((player, boxes))
        if several:  # Where the player stands in its part of the room then matters little.
            seen.update((box, boxes) for box in walks if _touches(box, boxes))
        for box, move in itertools.product(boxes, MOVES):
            behind, ahead = moved(box, move, -1), moved(box, move)
            if behind in walks and ahead in room.live and ahead not in boxes:
                after, longer = boxes - {box} | {ahead}, (*plan, *walks[behind], move)
                if (left := distance(after)) < math.inf and not _jammed(room, after, ahead):
                    cost = len(longer) + left * (_GREED if several else 1)
                    heapq.heappush(queue, (cost, longer, box, after))
    return ()


def _touches(cell: Cell, boxes: Boxes) -> bool:
    return any(abs(cell[0] - y) + abs(cell[1] - x) == 1 for y, x in boxes)


def _pushes_needed(room: Room, boxes: Boxes) -> float:
    """A lower bound on the pushes left, from the best matching of boxes with targets."""
    from scipy.optimize import linear_sum_assignment

    costs = [[far.get(box, math.inf) for box in boxes] for far in room.pushes.values()]
    try:
        return sum(costs[n][m] for n, m in zip(*linear_sum_assignment(costs), strict=True))
    except ValueError:
        return math.inf


def _jammed(room: Room, boxes: Boxes, box: Cell) -> bool:
    """Whether a box is stuck off its target, in a square of four cells that are all full."""
    for down, right in itertools.product((-1, 1), repeat=2):
        square = set(itertools.product((box[0], box[0] + down), (box[1], box[1] + right)))
        if square & room.floor <= boxes and (square & boxes) - room.targets:
            return True
    return False
