"""Puts a model on a mesh, or else refuses that mesh with the nearest one that would work."""

import itertools
import math
from collections.abc import Mapping

import jax
from jax.sharding import Mesh

from jaxplan.core.errors import InputError
from jaxplan.model.architecture import Compute, DecoderConfig
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import AXES, AnyMesh, MeshError, abstract_mesh, as_mesh


def checked_mesh(
    mesh: AnyMesh, config: DecoderConfig | None, *, holds_weights: bool = True
) -> Mesh:
    """With no `config`, the mesh need only suit the devices."""
    try:
        _require_suited(made := as_mesh(mesh), config, holds_weights)
    except MeshError as error:
        asked = mesh if isinstance(mesh, Mapping) else as_mesh(mesh).shape
        changes = _nearest(config, jax.device_count(), asked)
        works = " and ".join(f"mesh.{axis}={size}" for axis, size in changes.items())
        raise InputError(f"{error} It would work with {works}.") from None
    return made


def _require_suited(mesh: Mesh, config: DecoderConfig | None, holds_weights: bool = True) -> None:
    if config and mesh.size > 1:
        spec = ModelSpec(config, Compute(), mesh)
        if holds_weights:
            spec.shapes()


def _nearest(
    config: DecoderConfig | None, devices: int, asked: Mapping[str, int]
) -> dict[str, int]:
    """The sizes to change, for a mesh of all the devices. `fsdp` is the first to give way."""
    sizes = {axis: asked.get(axis, 1) for axis in AXES}
    divisors = [n for n in range(1, devices + 1) if devices % n == 0]
    meshes = [
        dict(zip(AXES, (data, devices // (data * math.prod(rest)), *rest), strict=True))
        for data, *rest in itertools.product(divisors, repeat=len(AXES) - 1)
        if devices % (data * math.prod(rest)) == 0
    ]

    def distance(mesh: dict[str, int]) -> tuple[float, int, int]:
        chosen = (axis for axis in AXES if axis != "fsdp" and sizes[axis] > 0)
        apart = sum(abs(math.log2(mesh[axis] / sizes[axis])) for axis in chosen)
        return round(apart, 6), -mesh["fsdp"], -mesh["data"]

    def works(mesh: dict[str, int]) -> bool:
        try:
            _require_suited(abstract_mesh(list(mesh.values())), config)
        except MeshError:
            return False
        return True

    found = next(filter(works, sorted(meshes, key=distance)))  # One that is all `data` does.
    return {axis: size for axis, size in found.items() if size != sizes[axis]}
