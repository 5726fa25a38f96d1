"""What a camera can see, found by casting rays, which needs no OpenGL."""

import dataclasses
import math
from collections.abc import Sequence

import mujoco
import numpy as np

from jaxplan.envs.physics.solids import Solid, Vector, compiled

_RAYS_ACROSS = 64
_FIRST_GROUP = np.array([1, 0, 0, 0, 0, 0], np.uint8)
_ALL_BUT_PAINT = {"geomgroup": _FIRST_GROUP, "flg_static": True, "bodyexclude": -1}


@dataclasses.dataclass(frozen=True)
class Camera:
    """A camera with a square view. In degrees, `yaw` is anticlockwise from +x, `pitch` upwards."""

    position: Vector
    yaw: float
    pitch: float
    field: float

    def axes(self) -> np.ndarray:
        """The rows are right, up and forward."""
        yaw, pitch = math.radians(self.yaw), math.radians(self.pitch)
        x, y, level, rise = math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch)
        return np.array([(y, -x, 0), (-x * rise, -y * rise, level), (x * level, y * level, rise)])

    def offsets(self, points: Vector | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far ahead and how far to the right, along the floor."""
        x, y, _ = self.axes()[0]
        away = np.subtract(points, self.position)
        return away @ (-y, x, 0), away @ (x, y, 0)

    def projected(self, point: Vector) -> tuple[float, float]:
        """Where a point in front is in the picture: from 0 to 1, rightwards and downwards."""
        right, up, depth = self.axes() @ np.subtract(point, self.position)
        width = 2 * depth * math.tan(math.radians(self.field / 2))
        return 0.5 + right / width, 0.5 - up / width

    def rays(self) -> np.ndarray:
        edge = math.tan(math.radians(self.field / 2))
        steps = edge * ((2 * np.arange(_RAYS_ACROSS) + 1) / _RAYS_ACROSS - 1)
        right, up = (part.ravel() for part in np.meshgrid(steps, steps))
        rays = np.stack([right, up, np.ones_like(up)], axis=1) @ self.axes()
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)


class Stage:
    """Solids that stand still. It never changes, so clones can share one."""

    def __init__(self, solids: Sequence[Solid]) -> None:
        self.solids, self.model = tuple(solids), compiled(solids)

    def data(self) -> mujoco.MjData:
        """Makes the stage's MuJoCo data, anew each time because MuJoCo uses it as scratch space."""
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        mujoco.mj_camlight(self.model, data)
        return data

    def seen(self, camera: Camera) -> dict[Solid, np.ndarray]:
        """The solids in view, each with the points of it that are."""
        rays = camera.rays()
        geoms, distances = np.empty(len(rays), np.int32), np.empty(len(rays))
        mujoco.mj_multiRay(
            self.model,
            self.data(),
            pnt=np.array(camera.position, float),
            vec=rays.ravel(),
            geomid=geoms,
            dist=distances,
            normal=None,
            nray=len(rays),
            cutoff=mujoco.mjMAXVAL,
            **_ALL_BUT_PAINT,
        )
        points = camera.position + rays * distances[:, None]
        return {self.solids[geom]: points[geoms == geom] for geom in np.unique(geoms[geoms >= 0])}

    def first_hits(self, starts: Sequence[Vector], end: Vector) -> list[Solid | None]:
        """What a ray from each start towards the end meets first."""
        data, geom, hits = self.data(), np.empty(1, np.int32), []
        for start in np.array(starts, float):
            mujoco.mj_ray(self.model, data, start, end - start, geomid=geom, **_ALL_BUT_PAINT)
            hits.append(self.solids[geom[0]] if geom[0] >= 0 else None)
        return hits


def described(stage: Stage, camera: Camera, ground: str) -> str:
    """A line for each solid in view but the `ground`, from left to right, with its seen part."""
    lines = []
    for solid, points in stage.seen(camera).items():
        if solid.name != ground:
            ahead, right = camera.offsets(points)
            depth = _span(f"{ahead.min():.1f}", f"{ahead.max():.1f}")
            width = _span(_sideways(right.min()), _sideways(right.max()))
            bearing = np.arctan2(right, ahead).mean()
            lines.append((bearing, f"- {solid.name}: {depth} ahead, {width}"))
    return "\n".join(line for _, line in sorted(lines)) or f"- only the {ground}"


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _sideways(right: float) -> str:
    return f"{abs(right):.1f} {'right' if right > 0 else 'left'}" if abs(right) >= 0.05 else "0.0"
