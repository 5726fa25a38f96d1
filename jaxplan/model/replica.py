"""A host's own copy of a model, for generation. Weights go to it from device to device."""

import dataclasses
import math

import jax
from jax.sharding import Mesh

from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import by_host, mesh_of


def generation_devices(config: DecoderConfig, local_devices: int) -> int:
    """How many of a host's devices generate: as many as can share out the heads evenly."""
    return math.gcd(local_devices, config.kv_heads, config.mlp_width, 128)


def generation_spec(spec: ModelSpec) -> ModelSpec:
    """The model on this host alone, split by `tensor` only: each token reads every weight."""
    devices = by_host(spec.mesh.local_devices)
    count = generation_devices(spec.config, len(devices))
    if devices[0].platform == "cpu":  # These share their cores, so more of them add only traffic.
        count = math.gcd(count, spec.mesh.shape["tensor"])
    return dataclasses.replace(spec, mesh=mesh_of(devices[:count], (1, 1, count)))


def for_generation(model: Model) -> Model:
    """Copies a model to this host, unless it is in place. All hosts must call this together."""
    spec = generation_spec(model.spec)
    whole, tensor = model.spec.mesh, spec.mesh.shape["tensor"]
    everywhere = mesh_of(by_host(list(whole.devices.flat)), (-1, 1, tensor))

    def moved(leaf: jax.Array, target: jax.ShapeDtypeStruct) -> jax.Array:
        leaf = leaf.astype(target.dtype)
        if leaf.is_fully_addressable:
            return (
                leaf if leaf.sharding == target.sharding else jax.device_put(leaf, target.sharding)
            )
        return _own_copy(leaf, target, everywhere)

    params = jax.tree.map(moved, model.params, spec.shapes(frozen=True))
    return dataclasses.replace(model, spec=spec, params=params)


def _own_copy(leaf: jax.Array, target: jax.ShapeDtypeStruct, everywhere: Mesh) -> jax.Array:
    """Spreads whole copies over all hosts, and keeps this host's."""
    spread = jax.device_put(leaf, target.sharding.update(mesh=everywhere))
    own = [s.data for s in spread.addressable_shards if s.device in target.sharding.device_set]
    return jax.make_array_from_single_device_arrays(leaf.shape, target.sharding, own)
