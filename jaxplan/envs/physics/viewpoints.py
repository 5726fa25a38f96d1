"""Where the camera of a scene starts, and where its actions take it."""

import dataclasses
import math
from collections.abc import Sequence

from jaxplan.envs.physics.sight import Camera

STRIDE, ANGLE = 1.0, 45
# It is above every solid, so no move runs into one.
FIRST_CAMERA = Camera((0.0, -4.0, 1.6), 90, -20, 55)

_MOVES = {"move forward": 0, "move back": 180, "move left": 90, "move right": -90}
_TURNS = {"turn left": ANGLE, "turn right": -ANGLE}
_ORBITS = {"orbit left": -ANGLE, "orbit right": ANGLE}
CAMERA_ACTIONS = (*_MOVES, *_TURNS, *_ORBITS)


def camera_after(actions: Sequence[str]) -> Camera:
    """The camera after these actions. An orbit swings it about the scene's centre, the origin."""
    (x, y, height), yaw = FIRST_CAMERA.position, FIRST_CAMERA.yaw
    place = complex(x, y)
    for action in actions:
        if action in _MOVES:
            place += STRIDE * towards(yaw + _MOVES[action])
        elif action in _TURNS:
            yaw += _TURNS[action]
        else:
            place, yaw = place * towards(_ORBITS[action]), yaw + _ORBITS[action]
    return dataclasses.replace(FIRST_CAMERA, position=(place.real, place.imag, height), yaw=yaw)


def towards(degrees: float) -> complex:
    return complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
