"""Seeded households in ALFWorld's form. A task's name decides everything about its game.

A floor plan fixes a room's furniture. `valid_seen` has new tasks in the training floor plans, and
`valid_unseen` has floor plans of its own.
"""

import dataclasses
import functools
import random
import re

from jaxplan.core.errors import InputError
from jaxplan.envs.alfworld.game import ADJECTIVES, APPLIANCES, PUT, Game, Goal, kind

_SPLIT_SIZES = {"train": 3000, "valid_seen": 120, "valid_unseen": 120}
_FLOOR_PLANS = 200
_TASK_TYPES = ("put", "clean", "heat", "cool", "examine", "put_two")
_SHARED_SPOT_RATE = 0.05
_LAMP = "desklamp"


@dataclasses.dataclass(frozen=True)
class _Room:
    furniture: dict[str, tuple[int, int]]  # the fewest and the most of each kind
    homes: dict[str, str]  # where each kind of object may be, likeliest first


_KITCHEN = _Room(
    {"cabinet": (2, 4), "countertop": (1, 3), "diningtable": (0, 1), "drawer": (1, 3)}
    | dict.fromkeys(("fridge", "garbagecan", "microwave", "sinkbasin"), (1, 1)),
    {
        "apple": "countertop diningtable fridge garbagecan",
        "bowl": "cabinet countertop diningtable fridge",
        "bread": "countertop diningtable fridge",
        "egg": "fridge countertop sinkbasin garbagecan",
        "knife": "drawer countertop diningtable",
        "mug": "countertop cabinet sinkbasin microwave",
        "plate": "cabinet diningtable countertop",
        "potato": "fridge sinkbasin countertop microwave",
        "spoon": "drawer diningtable sinkbasin countertop",
        "tomato": "fridge countertop diningtable garbagecan",
    },
)
_BEDROOM = _Room(
    {"bed": (1, 1), "desk": (1, 2), "drawer": (1, 4), "dresser": (0, 1)}
    | {"garbagecan": (1, 1), "shelf": (0, 3), "sidetable": (1, 2)},
    {
        "alarmclock": "sidetable desk dresser shelf",
        "book": "bed desk shelf sidetable",
        "cd": "drawer shelf desk garbagecan",
        "cellphone": "bed sidetable drawer desk",
        "keychain": "drawer dresser sidetable shelf",
        "laptop": "desk bed dresser",
        "pen": "desk drawer sidetable garbagecan",
    },
)
_BATHROOM = _Room(
    {"bathtubbasin": (0, 1), "cabinet": (1, 4), "countertop": (1, 1), "garbagecan": (1, 1)}
    | {"shelf": (0, 2), "sinkbasin": (1, 2), "toilet": (1, 1)},
    {
        "candle": "countertop shelf toilet cabinet",
        "cloth": "bathtubbasin countertop cabinet toilet",
        "soapbar": "countertop sinkbasin toilet garbagecan",
        "spraybottle": "cabinet toilet countertop garbagecan",
        "toiletpaper": "toilet cabinet shelf countertop",
    },
)
_ROOMS = {"examine": [_BEDROOM], "heat": [_KITCHEN], "cool": [_KITCHEN]}
_ROOMS |= {"clean": [_KITCHEN, _KITCHEN, _BATHROOM]}
_TRAITS = {
    "openable": "cabinet drawer fridge microwave",
    "cleanable": "apple bowl cloth egg knife mug plate potato soapbar spoon tomato",
    "heatable": "apple bread egg mug plate potato tomato",
    "coolable": "apple bowl bread egg mug plate potato tomato",
    "sliceable": "apple bread egg potato tomato",
    "isreceptacleobject": "bowl mug plate",
    "toggleable": _LAMP,
}


def tasks(split: str) -> list[str]:
    return [f"{split}/household-{index}" for index in range(_SPLIT_SIZES[split])]


@functools.lru_cache(maxsize=1 << 13)
def game(task: str) -> Game:
    if not (match := re.fullmatch(rf"({'|'.join(_SPLIT_SIZES)})/household-(\d+)", task)):
        raise InputError(f"There is no generated task {task!r}. Name one like train/household-7.")
    rng = random.Random(task)
    task_type = _TASK_TYPES[int(match[2]) % len(_TASK_TYPES)]
    room = rng.choice(_ROOMS.get(task_type, [_KITCHEN, _BEDROOM, _BATHROOM]))
    floor_plan = rng.randrange(_FLOOR_PLANS) + _FLOOR_PLANS * (match[1] == "valid_unseen")
    spots = _furnish(room, random.Random(floor_plan))
    goal = _choose_goal(task_type, room, set(map(kind, spots)), rng)
    places = _scatter(room, list(spots), goal, rng)
    things = [*spots, *places]
    traits = {
        trait: frozenset(name for name in things if kind(name) in kinds.split())
        for trait, kinds in _TRAITS.items()
    }
    return Game(
        grammar=PUT,
        task=rng.choice(_wordings(goal)),
        goal=goal,
        start="loc 0",
        receptacle_spots=spots,
        object_spots={name: spots[place] for name, place in places.items()},
        contents={r: tuple(name for name in places if places[name] == r) for r in spots},
        traits=traits | {"pickupable": frozenset(places) - traits["toggleable"]},
        fits=frozenset((r, item) for item, homes in room.homes.items() for r in homes.split()),
    )


def _furnish(room: _Room, rng: random.Random) -> dict[str, str]:
    spots: dict[str, str] = {}
    for furniture, (fewest, most) in sorted(room.furniture.items()):
        for number in range(rng.randint(fewest, most), 0, -1):
            neighbour = spots.get(f"{furniture} {number + 1}")
            shares = neighbour and rng.random() < _SHARED_SPOT_RATE
            spots[f"{furniture} {number}"] = (
                neighbour if neighbour and shares else f"loc {len(spots) + 1}"
            )
    return spots


def _choose_goal(task_type: str, room: _Room, furniture: set[str], rng: random.Random) -> Goal:
    treatment = next((t for t in APPLIANCES if t == task_type), None)
    items = [i for i in room.homes if not treatment or i in _TRAITS[f"{treatment}able"].split()]
    item = rng.choice(items)
    if task_type == "examine":
        return Goal(item, _LAMP, under_lamp=True)
    place = rng.choice([home for home in room.homes[item].split() if home in furniture])
    return Goal(item, place, treatment, count=2 if task_type == "put_two" else 1)


def _scatter(room: _Room, receptacles: list[str], goal: Goal, rng: random.Random) -> dict[str, str]:
    """The receptacle of each object. The goal's item starts away from the goal's place."""
    homes = room.homes | ({_LAMP: "desk sidetable dresser"} if room is _BEDROOM else {})
    places = {}
    for item in sorted(homes):
        ranked = [home for home in homes[item].split() if (item, home) != (goal.item, goal.place)]
        options = [r for r in receptacles if kind(r) in ranked]
        weights = [0.5 ** ranked.index(kind(r)) for r in options]
        count = 1 if item == _LAMP else rng.randint(goal.count if item == goal.item else 0, 2)
        for number in range(count, 0, -1):
            places[f"{item} {number}"] = rng.choices(options, weights)[0]
    return places


def _wordings(goal: Goal) -> tuple[str, str]:
    item, place = goal.item, goal.place
    if goal.under_lamp:
        return f"look at {item} under the {place}.", f"examine the {item} with the {place}."
    if goal.count > 1:
        return f"put two {item} in {place}.", f"find two {item} and put them in {place}."
    if goal.treatment:
        return (
            f"put a {ADJECTIVES[goal.treatment]} {item} in {place}.",
            f"{goal.treatment} some {item} and put it in {place}.",
        )
    return f"put a {item} in {place}.", f"put some {item} on {place}."
