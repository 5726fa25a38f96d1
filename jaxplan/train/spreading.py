"""Moves devices from `fsdp` to `sequence` where a run's batches have too few rows for them.

Both axes split the weights alike, so no weight moves, and each stage of a recipe can choose anew.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
from jax.sharding import Mesh

from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.packing import least_cost
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import Model
from jaxplan.model.sharding import AXES, mesh_of, row_shards

# Exchanging heads costs time too, so a wider split must save this much more than a narrower one.
_WORTH_SPLITTING, _WORTH_WIDENING = 0.75, 0.9


def widest_sequence(config: DecoderConfig, mesh: Mesh) -> int:
    """The most of the mesh's `fsdp` devices that could share out a row's heads evenly."""
    heads = (kind.mixer.total_heads // mesh.shape["tensor"] for kind in config.kinds)
    return math.gcd(mesh.shape["fsdp"], BLOCK, *heads)


def mesh_for(model: Model, sample: Sequence[Sequence[Example]], packing: PackingConfig) -> Mesh:
    """The mesh on which batches like these take least time. One that has a `sequence` is kept."""
    mesh, widest = model.mesh, widest_sequence(model.spec.config, model.mesh)
    if mesh.shape["sequence"] > 1 or widest == 1:
        return mesh

    def cost(split: int) -> float:
        rows = row_shards(mesh) // split * packing.rows_per_device
        return least_cost(
            sample, longest=packing.row_tokens * split, rows_at_once=rows, split=split
        )

    costs = {1 << power: cost(1 << power) for power in range(widest.bit_length())}
    chosen = widest if math.isinf(costs[widest]) else 1
    for split, own in costs.items():
        if own < costs[chosen] * (_WORTH_SPLITTING if chosen == 1 else _WORTH_WIDENING):
            chosen = split
    sizes = dict(mesh.shape) | {"fsdp": mesh.shape["fsdp"] // chosen, "sequence": chosen}
    return mesh_of(list(mesh.devices.flat), [sizes[axis] for axis in AXES])


def on_mesh(model: Model, mesh: Mesh) -> Model:
    """The model with the very same buffers, on a mesh that places them alike."""
    if mesh == model.mesh:
        return model
    spec = dataclasses.replace(model.spec, mesh=mesh)

    def renamed(leaf: jax.Array, sharding: jax.sharding.Sharding) -> jax.Array:
        shards = [shard.data for shard in leaf.addressable_shards]
        return jax.make_array_from_single_device_arrays(leaf.shape, sharding, shards)

    placed = jax.device_put(model.params, model.spec.shardings(model.params))
    params = jax.tree.map(renamed, placed, spec.shardings(placed))
    return dataclasses.replace(model, spec=spec, params=params)
