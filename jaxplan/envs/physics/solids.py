"""Worlds as plain values, and the MuJoCo models made from them. Lengths are in metres."""

import dataclasses
from collections.abc import Iterable, Sequence

import mujoco

Vector = tuple[float, ...]

COLOURS: dict[str, Vector] = {
    "red": (0.9, 0.1, 0.1),
    "green": (0.1, 0.7, 0.15),
    "blue": (0.15, 0.3, 1.0),
    "yellow": (1.0, 0.92, 0.1),
    "purple": (0.6, 0.15, 0.8),
    "orange": (1.0, 0.5, 0.0),
    "cyan": (0.1, 0.88, 0.92),
}
SHAPES = {"ball": "sphere", "cube": "box", "cylinder": "cylinder"}
UPRIGHT: Vector = (1.0, 0.0, 0.0, 0.0)
# The name of what is only drawn: nothing collides with it, and no ray stops at it.
PAINT = "paint"

_MODEL = """\
<mujoco>
  <size memory="256K"/>
  <option timestep="0.004" cone="elliptic"/>
  <statistic extent="5" center="0 0 0"/>
  <visual>
    <map znear="0.01" zfar="20"/>
    <headlight ambient="0.5 0.5 0.5" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
  </visual>
  <default><geom friction="0.5" solref="0.01 1"/></default>
  <worldbody>
    <light directional="true" dir="0.25 0.45 -1" diffuse="0.35 0.35 0.35" specular="0 0 0"/>
    {}
  </worldbody>
</mujoco>"""


@dataclasses.dataclass(frozen=True)
class Solid:
    """An object, with a MuJoCo geom's `shape` and half `size`. `turn` is a quaternion."""

    name: str
    shape: str
    size: Vector
    position: Vector
    colour: Vector = (0.5, 0.5, 0.5)
    turn: Vector = UPRIGHT


def standing(colour: str, shape: str, x: float, y: float, radius: float) -> Solid:
    """An object on the floor, with a name such as "red ball"."""
    return Solid(f"{colour} {shape}", SHAPES[shape], (radius,) * 3, (x, y, radius), COLOURS[colour])


def ruled_floor(name: str, side: float, squares: int, colour: Vector) -> list[Solid]:
    """A square around the origin with its top at height 0, and the lines of a grid on it."""
    half, dark = side / 2, tuple(0.7 * part for part in colour)
    width, height = side / 500, side / 2000
    solids = [Solid(name, "box", (half, half, side / 40), (0, 0, -side / 40), colour)]
    for at in (side * line / squares - half for line in range(1, squares)):
        solids.append(Solid(PAINT, "box", (width, half, height), (at, 0, 0), dark))
        solids.append(Solid(PAINT, "box", (half, width, height), (0, at, 0), dark))
    return solids


def compiled(fixed: Sequence[Solid], loose: Sequence[Solid] = ()) -> mujoco.MjModel:
    """Builds a MuJoCo model, with geoms in this order. Each loose one has 7 numbers of `qpos`."""
    parts = [f"<geom {_form(solid)} {_pose(solid)}/>" for solid in fixed]
    parts += [f"<body {_pose(solid)}><freejoint/><geom {_form(solid)}/></body>" for solid in loose]
    return mujoco.MjModel.from_xml_string(_MODEL.format("".join(parts)))


def touching(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> bool:
    """Whether the geom is in contact with another, at the present `qpos`."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    return bool(data.ncon) and geom in data.contact.geom


def _form(solid: Solid) -> str:
    ghost = ' group="1" contype="0" conaffinity="0"' if solid.name == PAINT else ""
    return f'type="{solid.shape}" size="{_row(solid.size)}" rgba="{_row(solid.colour)} 1"{ghost}'


def _pose(solid: Solid) -> str:
    return f'pos="{_row(solid.position)}" quat="{_row(solid.turn)}"'


def _row(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))
