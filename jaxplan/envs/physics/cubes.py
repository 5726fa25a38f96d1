"""Cubes on a table, and the primitives that move them. Each is a function of the state alone.

MuJoCo works in metres from the table's centre, and agents in centimetres from its near left corner.
"""

import dataclasses
import functools
import math

import mujoco
import numpy as np

from jaxplan.envs.physics.sight import Stage
from jaxplan.envs.physics.solids import UPRIGHT, Solid, Vector, compiled, ruled_floor, touching

Spot = tuple[float, float]

TABLE_SIDE, CUBE_SIDE = 60, 6
TABLE = ruled_floor("table", TABLE_SIDE / 100, 6, (0.8, 0.76, 0.7))
HALF = CUBE_SIDE / 200

_DROP, _PUSH_SPEED = 0.005, 0.2
_PADDLE = Solid("paddle", "box", (0.004, 0.04, 0.015), (0, 0, 0.02))
_PADDLE_GAP = 0.058  # Clears a cube however it is turned, with a centimetre to spare.
_AT_REST, _SETTLING_STEPS, _SETTLING_ROUNDS = 0.01, 25, 40


@dataclasses.dataclass(frozen=True)
class Table:
    """The `cubes` that lie on it, at rest, and the one in the gripper."""

    cubes: tuple[Solid, ...]
    held: Solid | None = None

    def fallen(self) -> list[Solid]:
        return [cube for cube in self.cubes if cube.position[2] < 0]

    def top_at(self, spot: Spot) -> Solid | None:
        return Stage(self.cubes).first_hits([point(spot, 1)], point(spot, 0))[0]


def point(spot: Spot, height: float) -> Vector:
    return (spot[0] - TABLE_SIDE / 2) / 100, (spot[1] - TABLE_SIDE / 2) / 100, height


def spot_of(solid: Solid) -> Spot:
    """A solid's point on the table, to the nearest centimetre."""
    x, y = (round(100 * part + TABLE_SIDE / 2) for part in solid.position[:2])
    return x, y


def support(cube: Solid, table: Table) -> Solid | None:
    """The cube that this one lies flat on, with its centre over that one."""
    x, y, z = cube.position
    for other in table.cubes:
        is_over = math.dist((x, y), other.position[:2]) < HALF * math.sqrt(2)
        if is_over and abs(z - other.position[2] - 2 * HALF) < HALF / 10:
            return other
    return None


def is_on_table(cube: Solid) -> bool:
    return abs(cube.position[2] - HALF) < HALF / 10


# The expert tries its whole plan at each step, so most calls of these are repeats.
@functools.lru_cache(maxsize=4096)
def lifted(table: Table, cube: Solid) -> Table:
    """The gripper takes the cube away, and whatever leant on it falls."""
    rest = tuple(other for other in table.cubes if other != cube)
    return Table(_Simulation(rest).settled(), cube)


@functools.lru_cache(maxsize=4096)
def dropped(cubes: tuple[Solid, ...], cube: Solid, spot: Spot) -> Table:
    """The gripper lowers the cube, squared to the table, and lets go just short of touching."""
    top = max(other.position[2] for other in cubes) + 3 * HALF
    cube = dataclasses.replace(cube, position=point(spot, top), turn=UPRIGHT)
    simulation = _Simulation((cube, *cubes))
    simulation.lower_first()
    return Table(simulation.settled())


@functools.lru_cache(maxsize=4096)
def pushed(table: Table, start: Spot, end: Spot) -> Table | None:
    """The paddle would take a cube at `start` to `end`. None if a cube is where it comes down."""
    length, way = math.dist(start, end) / 100, math.atan2(end[1] - start[1], end[0] - start[0])
    along = np.array([math.cos(way), math.sin(way), 0])
    position = tuple(point(start, _PADDLE.position[2]) - _PADDLE_GAP * along)
    turn = (math.cos(way / 2), 0, 0, math.sin(way / 2))
    paddle = dataclasses.replace(_PADDLE, position=position, turn=turn)
    simulation = _Simulation((paddle, *table.cubes))
    if simulation.first_touches():
        return None
    simulation.drive_first(along, length + _PADDLE_GAP - HALF - _PADDLE.size[0])
    return Table(simulation.settled()[1:])


class _Simulation:
    """Loose solids on the table. The first may be steered."""

    def __init__(self, solids: tuple[Solid, ...]) -> None:
        self._solids, self._model = solids, compiled(TABLE[:1], solids)
        self._data = mujoco.MjData(self._model)

    def first_touches(self) -> bool:
        return touching(self._model, self._data, 1)

    def lower_first(self) -> None:
        while self._data.qpos[2] > HALF and not self.first_touches():
            self._data.qpos[2] -= _DROP / 2
        self._data.qpos[2] += _DROP

    def drive_first(self, direction: np.ndarray, distance: float) -> None:
        """Moves it as an arm would, which neither gravity nor a cube deflects, and withdraws it."""
        self._model.dof_armature[:6] = 1e8
        mujoco.mj_setConst(self._model, self._data)
        self._data.qvel[:3] = _PUSH_SPEED * direction
        steps = round(distance / _PUSH_SPEED / self._model.opt.timestep)
        mujoco.mj_step(self._model, self._data, steps)
        self._data.qpos[2], self._data.qvel[:6] = 10, 0

    def settled(self) -> tuple[Solid, ...]:
        """Steps until all is at rest, or something is well on its way to the floor."""
        poses = self._data.qpos.reshape(-1, 7)
        for _ in range(_SETTLING_ROUNDS):
            mujoco.mj_step(self._model, self._data, _SETTLING_STEPS)
            if np.abs(self._data.qvel).max() < _AT_REST or poses[:, 2].min() < -0.2:
                break
        return tuple(
            dataclasses.replace(solid, position=tuple(pose[:3]), turn=tuple(pose[3:]))
            for solid, pose in zip(self._solids, poses.tolist(), strict=True)
        )
