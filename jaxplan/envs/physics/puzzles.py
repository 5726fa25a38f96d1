"""Generated scenes with a spatial question each."""

import dataclasses
import random
from collections.abc import Callable, Sequence

from jaxplan.envs.physics.sight import Camera, Stage
from jaxplan.envs.physics.solids import COLOURS, SHAPES, Solid, ruled_floor, standing
from jaxplan.envs.physics.viewpoints import FIRST_CAMERA, camera_after, towards

GROUND, OPTIONS = "ground", 4

_FLOOR = ruled_floor(GROUND, 16, 16, (0.82, 0.78, 0.7))
_SCREENS = {"grey screen": (0.5, 0.52, 0.56), "brown screen": (0.5, 0.33, 0.2)}
_RADIUS, _PLAIN_SIGHT, _IN_FRONT = 0.22, 12, 3
# How far the winner of "furthest left" leads: in the picture's widths, and in metres.
_LEAD_SEEN, _LEAD = 0.08, 0.4

Look = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class Puzzle:
    """A scene and its question, with the text of the right option and of the `others`."""

    solids: tuple[Solid, ...]
    question: str
    answer: str
    others: tuple[str, ...]


def staged(solids: Sequence[Solid]) -> Stage:
    return Stage([*_FLOOR, *solids])


def _hidden(rng: random.Random, slot: int) -> Puzzle | None:
    """Asks what is behind a screen. Two options are behind screens, and two are absent."""
    looks, screens = _looks(rng), _screens(rng)
    places = [rng.choice(_behind(screen)) for screen in screens]
    hidden = [_object(look, place) for look, place in zip(looks, places, strict=False)]
    shown = _scattered(rng, looks[OPTIONS : OPTIONS + _IN_FRONT], (-1.7, -0.8))
    if not _hides(screens, hidden, shown):
        return None
    question = f"Which object is behind the {screens[0].name}?"
    return _about_objects(rng, (*screens, *hidden, *shown), question, looks)


def _count(rng: random.Random, slot: int) -> Puzzle | None:
    """Asks how many objects there are. The same number is in view whatever the answer."""
    looks, screens = _looks(rng), _screens(rng)
    places = rng.sample([place for screen in screens for place in _behind(screen)], slot)
    hidden = [_object(look, place) for look, place in zip(looks, places, strict=False)]
    shown = _scattered(rng, looks[-_IN_FRONT:], (-1.7, -0.8))
    if not _hides(screens, hidden, shown):
        return None
    total = len(hidden) + len(shown)
    others = (str(n) for n in range(_IN_FRONT, _IN_FRONT + OPTIONS) if n != total)
    question = "How many balls, cubes and cylinders are there in all, with any behind the screens?"
    return Puzzle((*screens, *hidden, *shown), question, str(total), tuple(others))


def _side(rng: random.Random, slot: int) -> Puzzle | None:
    """Asks what is furthest to one side from elsewhere, in the picture and on the ground alike."""
    objects = _scattered(rng, _looks(rng)[:OPTIONS], (-1.3, 1.3))
    way, moves = rng.choice(
        [
            ("a quarter of the way round the scene to your left", ["orbit left"] * 2),
            ("a quarter of the way round the scene to your right", ["orbit right"] * 2),
            ("round to the opposite side of the scene", ["orbit left"] * 4),
        ]
    )
    (side, sign), camera = rng.choice([("left", 1), ("right", -1)]), camera_after(moves)
    seen = {each: sign * camera.projected(each.position)[0] for each in objects}
    offset = {each: sign * float(camera.offsets(each.position)[1]) for each in objects}
    first, *rest = sorted(objects, key=seen.__getitem__)
    if any(seen[o] - seen[first] < _LEAD_SEEN or offset[o] - offset[first] < _LEAD for o in rest):
        return None
    stage = staged(objects)
    if not (_shows(stage, FIRST_CAMERA, objects) and _shows(stage, camera, objects)):
        return None
    question = (
        f"If you walked {way} and faced its centre, which object would be furthest to your {side}?"
    )
    others = rng.sample([each.name for each in rest], len(rest))
    return Puzzle(tuple(objects), question, first.name, tuple(others))


def _turn(rng: random.Random, slot: int) -> Puzzle | None:
    """Asks what is ahead after a turn. Three options are around the camera, and one is absent."""
    looks, here = _looks(rng), complex(*FIRST_CAMERA.position[:2])
    ways = rng.sample([("90 degrees left", 90), ("90 degrees right", -90), ("round", 180)], 3)
    bearings = [FIRST_CAMERA.yaw + angle + rng.uniform(-8, 8) for _, angle in ways]
    places = [here + rng.uniform(2.4, 3.2) * towards(bearing) for bearing in bearings]
    around = [_object(look, place) for look, place in zip(looks, places, strict=False)]
    shown = _scattered(rng, looks[OPTIONS:], (-1.3, 1.3))
    question = f"If you turned {ways[0][0]} where you stand, which object would be ahead of you?"
    return _about_objects(rng, (*around, *shown), question, looks)


# Each is given the place of the right option, which only a count's depends on.
DRAWS: dict[str, Callable[[random.Random, int], Puzzle | None]] = {
    "hidden": _hidden,
    "count": _count,
    "side": _side,
    "turn": _turn,
}


def _about_objects(
    rng: random.Random, solids: tuple[Solid, ...], question: str, looks: Sequence[Look]
) -> Puzzle:
    """The options are the first looks, and the very first is right."""
    answer, *others = (" ".join(look) for look in looks[:OPTIONS])
    return Puzzle(solids, question, answer, tuple(rng.sample(others, len(others))))


def _looks(rng: random.Random) -> list[Look]:
    """Every colour once, with a shape."""
    colours = rng.sample(list(COLOURS), len(COLOURS))
    return [(colour, rng.choice(list(SHAPES))) for colour in colours]


def _object(look: Look, place: complex) -> Solid:
    return standing(*look, round(place.real, 2), round(place.imag, 2), _RADIUS)


def _scattered(rng: random.Random, looks: list[Look], depths: tuple[float, float]) -> list[Solid]:
    while True:
        places = [complex(rng.uniform(-1.2, 1.2), rng.uniform(*depths)) for _ in looks]
        if all(abs(a - b) > 3 * _RADIUS for n, a in enumerate(places) for b in places[:n]):
            return list(map(_object, looks, places))


def _screens(rng: random.Random) -> list[Solid]:
    screens = []
    for name, side in zip(rng.sample(list(_SCREENS), 2), rng.sample([-1, 1], 2), strict=True):
        x, y = round(side * rng.uniform(0.85, 1.05), 2), round(rng.uniform(-0.3, 0.1), 2)
        screens.append(Solid(name, "box", (0.7, 0.04, 0.5), (x, y, 0.5), _SCREENS[name]))
    return screens


def _behind(screen: Solid) -> list[complex]:
    """Two places side by side, along the first camera's line of sight."""
    here, there = complex(*FIRST_CAMERA.position[:2]), complex(*screen.position[:2])
    middle = here + 1.15 * (there - here)
    return [middle - 0.3, middle + 0.3]


def _hides(screens: list[Solid], hidden: list[Solid], shown: list[Solid]) -> bool:
    """Only `shown` is in the first view, and `hidden` is plain from the opposite side."""
    stage = staged([*screens, *hidden, *shown])
    return (
        _shows(stage, FIRST_CAMERA, shown)
        and stage.seen(FIRST_CAMERA).keys().isdisjoint(hidden)
        and _shows(stage, camera_after(["orbit left"] * 4), hidden)
    )


def _shows(stage: Stage, camera: Camera, objects: Sequence[Solid]) -> bool:
    """Whether each is inside the frame, with its centre and enough else of it uncovered."""
    if not all(0.08 < part < 0.92 for each in objects for part in camera.projected(each.position)):
        return False
    if any(stage.first_hits([camera.position], each.position) != [each] for each in objects):
        return False
    seen = stage.seen(camera)
    return all(len(seen.get(each, ())) >= _PLAIN_SIGHT for each in objects)
