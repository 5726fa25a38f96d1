"""The tabletop's tasks: their generated layouts, what wins them, and what each action does."""

import dataclasses
import itertools
import random
import re
from collections.abc import Sequence

from jaxplan.envs.levels import split_of
from jaxplan.envs.physics import cubes
from jaxplan.envs.physics.cubes import HALF, TABLE_SIDE, Table, point, spot_of
from jaxplan.envs.physics.solids import COLOURS, Solid

KINDS = PLACE, STACK, PUSH = "place", "stack", "push"
ZONE_SIDE = 10
FORMS = "pick(x, y), place(x, y), push(x1, y1, x2, y2)"

_ZONE_COLOURS = {"black": (0.12, 0.12, 0.12), "white": (1.0, 1.0, 1.0)}
_LINES = range(10, TABLE_SIDE, 10)
_CROSSINGS = tuple(itertools.product(_LINES, _LINES))
_CUBES = 4
_CALL = re.compile(r"(pick|place|push) ?\(([^()]*)\)")
_NUMBER = re.compile(r" ?(?:[xy][12]? ?= ?)?(-?[0-9]{1,6}(?:\.[0-9]+)?) ?")


class RefusedError(Exception):
    """An action that can't be tried. The message is for the agent."""


def written(verb: str, *numbers: float) -> str:
    return f"{verb}({', '.join(f'{round(number, 1) + 0:g}' for number in numbers)})"


def read(action: str) -> tuple[str, list[float]] | None:
    if not (call := _CALL.fullmatch(action)):
        return None
    parts = [_NUMBER.fullmatch(part) for part in call[2].split(",")]
    if not all(parts) or len(parts) != (4 if call[1] == "push" else 2):
        return None
    return call[1], [float(part[1]) for part in parts if part]


@dataclasses.dataclass(frozen=True)
class Chore:
    """A tabletop task. Each goal names a cube and what it must lie on, from the bottom up."""

    kind: str
    start: Table
    zones: tuple[Solid, ...]
    goals: tuple[tuple[str, str], ...]

    @property
    def heavy(self) -> str | None:
        return self.goals[0][0] if self.kind == PUSH else None

    def wording(self) -> str:
        word = "on" if self.kind == STACK else "in" if self.kind == PLACE else "into"
        wants = " and ".join(f"the {cube} {word} the {base}" for cube, base in self.goals)
        return f"{self.kind} {wants}." + (" It is too heavy to lift." if self.heavy else "")

    def unmet(self, table: Table) -> list[tuple[str, str]]:
        return [goal for goal in self.goals if not self._holds(*goal, table)]

    def is_won(self, table: Table) -> bool:
        return not (table.held or table.fallen() or self.unmet(table))

    def after(self, table: Table, action: str) -> tuple[Table, str]:
        """The next state, and a remark if the action came to nothing."""
        if not (call := read(action)):
            raise RefusedError(f"That is no action. Give one of these, with numbers: {FORMS}.")
        verb, (x, y, *end) = call
        if not all(0 <= number <= TABLE_SIDE for number in (x, y, *end)):
            raise RefusedError(f"That is off the table. Give numbers from 0 to {TABLE_SIDE}.")
        if verb == "place":
            if not table.held:
                raise RefusedError("You hold nothing. Pick a cube first.")
            return cubes.dropped(table.cubes, table.held, (x, y)), ""
        if table.held:
            raise RefusedError(f"You hold the {table.held.name}. Place it first.")
        if verb == "push":
            if [x, y] == end:
                raise RefusedError("A push needs two different points.")
            moved = cubes.pushed(table, (x, y), (end[0], end[1]))
            return (moved, "") if moved else (table, "A cube is where the paddle would come down.")
        if not (cube := table.top_at((x, y))):
            return table, "There is no cube at that point."
        if cube.name == self.heavy:
            return table, f"The {cube.name} is too heavy to lift."
        return cubes.lifted(table, cube), ""

    def _holds(self, name: str, base: str, table: Table) -> bool:
        if not (cube := named(name, table.cubes)):
            return False
        if not (zone := named(base, self.zones)):
            below = cubes.support(cube, table)
            return below is not None and below.name == base
        gaps = (abs(a - b) for a, b in zip(spot_of(cube), spot_of(zone), strict=True))
        return cubes.is_on_table(cube) and max(gaps) <= ZONE_SIDE / 2


def named(name: str, solids: Sequence[Solid]) -> Solid | None:
    return next((solid for solid in solids if solid.name == name), None)


def draw_chore(rng: random.Random, kind: str, split: str) -> Chore | None:
    """Draws a task. One cube is in no goal, and in two tasks of three it starts in the way."""
    *spots, black, white = rng.sample(_CROSSINGS, _CUBES + 2)
    if split_of([spots[:-1], [black, white]]) != split:
        return None
    if max(abs(a - b) for a, b in zip(black, white, strict=True)) <= ZONE_SIDE:
        return None
    size = (ZONE_SIDE / 200, ZONE_SIDE / 200, 0.0005)
    zones = tuple(
        Solid(f"{name} zone", "box", size, point(spot, 0), colour)
        for (name, colour), spot in zip(_ZONE_COLOURS.items(), (black, white), strict=True)
    )
    colours, targets = rng.sample(list(COLOURS), _CUBES), rng.sample(zones, 2)
    first, second, third = (f"{colour} cube" for colour in colours[:-1])
    goals = {
        PLACE: ((first, targets[0].name), (second, targets[1].name)),
        STACK: ((first, second), (third, first)),
        PUSH: ((first, targets[0].name),),
    }[kind]
    on_base = point(spots[1], 3 * HALF) if kind == STACK else point(spot_of(targets[0]), HALF)
    last = rng.choice([point(spots[-1], HALF), point(spots[0], 3 * HALF), on_base])
    positions = [*(point(spot, HALF) for spot in spots[:-1]), last]
    start = tuple(
        Solid(f"{colour} cube", "box", (HALF,) * 3, position, COLOURS[colour])
        for colour, position in zip(colours, positions, strict=True)
    )
    return Chore(kind, Table(start), zones, goals)
