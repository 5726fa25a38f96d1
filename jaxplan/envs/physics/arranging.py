"""The tabletop's expert: rules choose each action, and the physics says what follows from it."""

import math

from jaxplan.envs.physics.chores import Chore, named, written
from jaxplan.envs.physics.cubes import HALF, TABLE_SIDE, Spot, Table, is_on_table, spot_of, support
from jaxplan.envs.physics.solids import Solid

_LONGEST = 20
# In centimetres between centres: two cubes this far apart don't touch, however they are turned.
_CLEAR = 9
_PADDLE_REACH, _BRINK = 4, 2
_PARKING = tuple((x, y) for x in range(5, TABLE_SIDE, 5) for y in range(5, TABLE_SIDE, 5))

Lane = tuple[Spot, Spot]


def plan(chore: Chore, table: Table) -> tuple[str, ...]:
    """Actions that win from here. Empty if the rules find none."""
    actions: list[str] = []
    while not chore.is_won(table):
        if table.fallen() or len(actions) == _LONGEST:
            return ()
        actions.append(_next_action(chore, table))
        table, _ = chore.after(table, actions[-1])
    return tuple(actions)


def on_table(spot: Spot) -> Spot:
    """A cube that leans over the edge can have its centre beyond it."""
    return min(max(spot[0], 0), TABLE_SIDE), min(max(spot[1], 0), TABLE_SIDE)


def _next_action(chore: Chore, table: Table) -> str:
    tipping = [cube for cube in table.cubes if _is_at_brink(cube) and cube.name != chore.heavy]
    if tipping and not table.held:
        return _picked(tipping[0])
    unmet = chore.unmet(table)
    name, base_name = (unmet or chore.goals)[0]
    cube, base = named(name, table.cubes), named(base_name, (*table.cubes, *chore.zones))
    if not unmet or not base:
        return _parked(chore, table, None)
    lane = _lane(cube, base) if cube and name == chore.heavy else (spot_of(base),) * 2
    in_way = _in_the_way(chore, table, cube, base, lane)
    if table.held:
        is_ready = table.held.name == name and not in_way
        return written("place", *spot_of(base)) if is_ready else _parked(chore, table, lane)
    assert cube, "a cube that is not held is on the table"
    if in_way:
        return _picked(max(in_way, key=lambda other: other.position[2]))
    if name == chore.heavy:
        return written("push", *on_table(spot_of(cube)), *spot_of(base))
    return _picked(cube)


def _picked(cube: Solid) -> str:
    return written("pick", *on_table(spot_of(cube)))


def _in_the_way(
    chore: Chore, table: Table, cube: Solid | None, base: Solid, lane: Lane
) -> list[Solid]:
    """What covers the cube or stands where it must go, and a base that is not fit to build on."""
    found = []
    for other in table.cubes:
        height, spot = other.position[2], spot_of(other)
        if other == base:
            is_in_way = not _can_bear(base, chore, table)
        elif other == cube:
            is_in_way = False
        else:
            blocks = height > base.position[2] + HALF / 2 and _distance(spot, lane) < _CLEAR
            is_in_way = blocks or bool(cube and _covers(other, cube))
        if is_in_way:
            found.append(other)
    return found


def _covers(upper: Solid, lower: Solid) -> bool:
    is_higher = upper.position[2] > lower.position[2] + HALF / 5
    return is_higher and math.dist(upper.position[:2], lower.position[:2]) < 2 * HALF


def _can_bear(cube: Solid, chore: Chore, table: Table) -> bool:
    """It stands squarely, and not on a cube that is wanted higher up."""
    if not (below := support(cube, table)):
        return is_on_table(cube)
    is_wanted = below.name in dict(chore.goals) and (cube.name, below.name) not in chore.goals
    is_square = math.dist(spot_of(cube), spot_of(below)) < 2
    return is_square and not is_wanted and _can_bear(below, chore, table)


def _is_at_brink(cube: Solid) -> bool:
    return not all(_BRINK <= part <= TABLE_SIDE - _BRINK for part in spot_of(cube))


def _lane(cube: Solid, zone: Solid) -> Lane:
    """The way of a push, with room for the paddle at its start."""
    (x, y), end = spot_of(cube), spot_of(zone)
    back = _PADDLE_REACH / max(math.dist((x, y), end), 1)
    return (x + back * (x - end[0]), y + back * (y - end[1])), end


def _parked(chore: Chore, table: Table, lane: Lane | None) -> str:
    """Puts the held cube out of the way: clear of all else, and then near the centre."""
    taken = [(spot_of(solid),) * 2 for solid in (*table.cubes, *chore.zones)]

    def merit(spot: Spot) -> tuple[float, float]:
        room = min(_distance(spot, other) for other in filter(None, [*taken, lane]))
        return min(room, _CLEAR + 1), -math.dist(spot, (TABLE_SIDE / 2,) * 2)

    return written("place", *max(_PARKING, key=merit))


def _distance(spot: Spot, lane: Lane) -> float:
    here, start, end = (complex(*each) for each in (spot, *lane))
    share = 0 if start == end else min(max(((here - start) / (end - start)).real, 0), 1)
    return abs(here - start - share * (end - start))
