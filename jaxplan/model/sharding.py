"""The device mesh, and the one table that says how each parameter is split over it."""

import math
import re
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxplan.core.errors import InputError

ROWS = ("data", "fsdp")

# The first pattern found in a name wins. An optimiser's state has the names of the parameters it
# belongs to, so it is split as they are. Layers are stacked on the first axis.
_RULES = (
    (r"(embedding|head)$", P("tensor", "fsdp")),
    (r"(query|key|value|gate|up)/kernel$", P(None, "fsdp", "tensor")),
    (r"(output|down)/kernel$", P(None, "tensor", "fsdp")),
    (r"", P()),
)


def make_mesh(*, data: int = -1, fsdp: int = 1, tensor: int = 1) -> Mesh:
    """A mesh of these sizes. One of them may be -1, for all the devices that are left."""
    sizes, available = [data, fsdp, tensor], jax.device_count()
    fixed = math.prod(size for size in sizes if size != -1)
    fits = 0 < fixed <= available and min(sizes) >= -1 and sizes.count(-1) <= 1
    if not fits or (-1 in sizes and available % fixed):
        raise InputError(
            f"mesh.data={data}, mesh.fsdp={fsdp} and mesh.tensor={tensor} don't fit {available} "
            "devices. Their product must be the number of devices to use; one may be -1."
        )
    shape = tuple(available // fixed if size == -1 else size for size in sizes)
    devices = jax.devices()[: math.prod(shape)]
    return jax.make_mesh(shape, (*ROWS, "tensor"), (AxisType.Auto,) * 3, devices=devices)


def row_shards(mesh: Mesh) -> int:
    """The number of ways that a micro-batch's rows are split."""
    return math.prod(mesh.shape[axis] for axis in ROWS)


def shardings(tree: Any, mesh: Mesh) -> Any:
    """The sharding of each array, or shape, in parameters or in a whole training state."""

    def place(path: tuple[Any, ...], leaf: jax.Array) -> NamedSharding:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        spec = next(spec for pattern, spec in _RULES if re.search(pattern, name))
        for size, axis in zip(leaf.shape, spec, strict=False):
            if axis and size % mesh.shape[axis]:
                raise InputError(
                    f"mesh.{axis}={mesh.shape[axis]} doesn't divide {name}, of shape {leaf.shape}. "
                    f"Choose a divisor of {size}."
                )
        return NamedSharding(mesh, spec)

    return jax.tree.map_with_path(place, tree)


def placed_shapes(tree: Any, mesh: Mesh) -> Any:
    """Shapes that carry their shardings, to restore a checkpoint into."""
    return jax.tree.map(
        lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        tree,
        shardings(tree, mesh),
    )
