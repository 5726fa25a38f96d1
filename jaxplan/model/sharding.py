"""The device mesh, and how arrays are placed on it."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxplan.core.errors import InputError, require_number

AnyMesh = Mesh | Mapping[str, int] | None

AXES = ("data", "fsdp", "sequence", "expert", "tensor")
# Outside of a layer's experts, `expert` is more of `fsdp`. For weights, so is `sequence`.
GATHERED = ("fsdp", "sequence")
WEIGHTS = (*GATHERED, "expert")
ROWS = ("data", "fsdp", "expert")
_AXIS_NAMES = dict.fromkeys(("data", "batch", "dp"), "data")
_AXIS_NAMES |= dict.fromkeys(("sequence", "context", "cp"), "sequence")
_AXIS_NAMES |= dict.fromkeys(("expert", "ep"), "expert")
_AXIS_NAMES |= dict.fromkeys(("tensor", "model", "tp"), "tensor")
_AUTO = (AxisType.Auto,) * len(AXES)


class MeshError(InputError):
    """A mesh doesn't suit the devices or the model."""


def mesh_shape(available: int, **given: int) -> tuple[int, ...]:
    """The sizes of the axes. One of them may be given as -1, for all the devices that are left."""
    sizes = [given.get(axis, 1) for axis in AXES]
    fixed = math.prod(size for size in sizes if size != -1)
    fits = 0 < fixed <= available and min(sizes) >= -1 and sizes.count(-1) <= 1
    if not fits or (-1 in sizes and available % fixed):
        *first, last = (f"mesh.{axis}={size}" for axis, size in zip(AXES, sizes, strict=True))
        raise MeshError(
            f"{', '.join(first)} and {last} don't fit {available} "
            "devices. Their product must be the number of devices to use; one may be -1."
        )
    return tuple(available // fixed if size == -1 else size for size in sizes)


def make_mesh(*, data: int = -1, **others: int) -> Mesh:
    shape = mesh_shape(jax.device_count(), data=data, **others)
    devices = by_host(jax.devices())[: math.prod(shape)]
    if jax.process_count() > 1 and len(devices) < jax.device_count():
        raise MeshError(
            f"The mesh has {len(devices)} devices, and a run on several hosts must use all "
            f"{jax.device_count()}."
        )
    return laid_out(devices, shape)


def laid_out(devices: Sequence[jax.Device], shape: Sequence[int]) -> Mesh:
    """A mesh whose busiest axes have the fastest links."""
    devices = by_host(devices)
    if devices[0].platform == "tpu" and len({getattr(d, "slice_index", 0) for d in devices}) == 1:
        # An axis of 8 can lie along a 16 x 16 slice's links only if it takes half of a side.
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        devices = list(grid.flat)
    return mesh_of(devices, shape)


def as_mesh(mesh: AnyMesh) -> Mesh:
    """A mesh with our axes, from their sizes or from any mesh. None splits over all devices.

    An axis with a name that we don't know splits the weights, as `fsdp` does.
    """
    if not isinstance(mesh, Mesh):
        sizes = {"fsdp": -1} if mesh is None else mesh
        if not (isinstance(sizes, Mapping) and sizes.keys() <= set(AXES)):
            raise InputError(f"`mesh` must be a Mesh, or sizes of the axes {AXES}, not {mesh!r}.")
        for axis, size in sizes.items():
            require_number(f"mesh.{axis}", size, least=-1)
        return make_mesh(**dict.fromkeys(AXES, 1) | dict(sizes))
    places = np.array([AXES.index(_AXIS_NAMES.get(name, "fsdp")) for name in mesh.axis_names])
    shape = [int(np.prod(mesh.devices.shape, where=places == n)) for n in range(len(AXES))]
    return mesh_of(list(mesh.devices.transpose(places.argsort(stable=True)).flat), shape)


@contextlib.contextmanager
def without_ambient_mesh() -> Iterator[None]:
    """Suspends a caller's `jax.set_mesh`, under which JAX refuses arrays on any other mesh."""
    suspended: contextlib.AbstractContextManager[Any]
    try:
        suspended = jax.set_mesh(None)
    except ValueError:  # Under a transformation, only the abstract mesh can be set.
        suspended = jax.sharding.use_abstract_mesh(AbstractMesh((), ()))
    with suspended:
        yield


def by_host(devices: Sequence[jax.Device]) -> list[jax.Device]:
    """Orders devices so that `tensor`, the last axis and the busiest, stays within a host."""
    return sorted(devices, key=lambda d: (getattr(d, "slice_index", 0), d.process_index, d.id))


def mesh_of(devices: Sequence[jax.Device], shape: Sequence[int]) -> Mesh:
    return Mesh(np.reshape(np.array(devices), shape), AXES, _AUTO)


def abstract_mesh(shape: Sequence[int]) -> Any:
    """Stands in for a `Mesh` where only sizes are worked out."""
    return AbstractMesh(tuple(shape), AXES, _AUTO)


def row_shards(mesh: Mesh) -> int:
    """The number of ways that a micro-batch's rows are split."""
    return math.prod(mesh.shape[axis] for axis in ROWS)


def name_of(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def shardings(tree: Any, splits: Mapping[tuple[str, ...], P], mesh: Mesh) -> Any:
    """The sharding of each array, or shape, in parameters or in a whole training state.

    An optimiser's state ends in the paths of the parameters it belongs to, so it is split as they.
    """

    def place(path: tuple[Any, ...], leaf: jax.Array) -> NamedSharding:
        keys = tuple(name_of(path).split("/"))
        spec = next((splits[keys[n:]] for n in range(len(keys)) if keys[n:] in splits), P())
        if leaf.ndim != len(spec):  # Such as the statistics that Adafactor keeps for each row.
            spec = P()
        for size, split in zip(leaf.shape, spec, strict=False):
            axes = [split] if isinstance(split, str) else split or ()
            if size % math.prod(mesh.shape[axis] for axis in axes):
                named = " times ".join(
                    f"mesh.{a}={mesh.shape[a]}" for a in axes if mesh.shape[a] > 1
                )
                raise MeshError(f"{named} doesn't divide {name_of(path)}, of shape {leaf.shape}.")
        return NamedSharding(mesh, spec)

    return jax.tree.map_with_path(place, tree)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def bytes_per_device(shapes: Any) -> int:
    leaves = jax.tree.leaves(shapes)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def platform_of(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform
