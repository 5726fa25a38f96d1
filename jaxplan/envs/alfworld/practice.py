"""Training games in refurnished rooms.

The training split has about a hundred rooms, which a tiny model learns by heart instead of reading.
"""

import collections
import dataclasses
import random
from collections.abc import Sequence

from jaxplan.envs.alfworld.game import APPLIANCES, Game, Goal, kind
from jaxplan.envs.alfworld.habits import Habits

_KEEP_RATE = 0.75
_BORROW_RATE = 0.4
_SHARED_SPOT_RATE = 0.06


def refurnished(game: Game, like: Sequence[Game], habits: Habits, rng: random.Random) -> Game:
    """`game`'s goal and objects, among some of its furniture and some from one of `like`."""
    for _ in range(20):
        other = rng.choice(like)
        furniture = _furniture(game, other, rng)
        if places := _scatter(game, list(furniture), habits, rng):
            break
    else:
        return game  # Its item is seldom anywhere but at its goal.
    spots = _spots(list(furniture), rng)
    traits = {
        trait: frozenset(name for name in places if game.has(trait, name))
        | {name for name, (source, model) in furniture.items() if source.has(trait, model)}
        for trait in game.traits.keys() | other.traits.keys()
    }
    return dataclasses.replace(
        game,
        start="loc 0",
        receptacle_spots=spots,
        object_spots={name: spots[place] for name, place in places.items()},
        contents={r: tuple(name for name in places if places[name] == r) for r in spots},
        traits=traits,
        fits=game.fits | other.fits,
        nested={},
    )


def _furniture(game: Game, other: Game, rng: random.Random) -> dict[str, tuple[Game, str]]:
    """Each new receptacle, in the order of a room's listing, with the old one that it copies."""
    goal, own, others = game.goal, _by_kind(game), _by_kind(other)
    needed = {goal.place, APPLIANCES[goal.treatment] if goal.treatment else None}
    furniture = {}
    for sort in sorted(own.keys() | others.keys()):
        source, models = (game, own[sort]) if sort in own else (other, others[sort])
        if sort in needed or rng.random() < (_KEEP_RATE if sort in own else _BORROW_RATE):
            count = max(1, len(rng.choice([models, others.get(sort, models)])) + _nudge(rng))
            for number in range(count, 0, -1):
                furniture[f"{sort} {number}"] = (source, rng.choice(models))
    return furniture


def _by_kind(game: Game) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    for name in game.receptacle_spots:
        names[kind(name)].append(name)
    return dict(names)


def _nudge(rng: random.Random) -> int:
    return rng.choices((-1, 0, 1), (1, 4, 1))[0]


def _scatter(
    game: Game, receptacles: list[str], habits: Habits, rng: random.Random
) -> dict[str, str] | None:
    """The receptacle of each object that has a likely one, or None if the goal needs another."""
    places = {}
    for name in game.object_spots:
        options = [r for r in receptacles if not _meets_goal(name, r, game.goal)]
        if any(weights := [habits.promise(kind(name), r) for r in options]):
            places[name] = rng.choices(options, weights)[0]
        elif kind(name) in (game.goal.item, game.goal.place):
            return None
    return places


def _meets_goal(name: str, receptacle: str, goal: Goal) -> bool:
    return (kind(name), kind(receptacle), None) == (goal.item, goal.place, goal.treatment)


def _spots(receptacles: list[str], rng: random.Random) -> dict[str, str]:
    spots: dict[str, str] = {}
    for name in receptacles:
        shares = spots and rng.random() < _SHARED_SPOT_RATE
        spots[name] = rng.choice(list(spots.values())[-3:]) if shares else f"loc {len(spots) + 1}"
    return spots
