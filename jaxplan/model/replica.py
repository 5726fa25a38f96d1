"""A host's own copy of a model, for generation. Weights go to it from device to device."""

import dataclasses
import math

import jax
from jax.sharding import Mesh

from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import by_host, mesh_of


def generation_mesh(config: DecoderConfig, local_devices: int) -> tuple[int, ...]:
    """The shape of a host's devices that generate: all that can share out the heads and experts."""
    parts = (part for kind in config.kinds for part in (kind.mixer, kind.feed_forward))
    tensor = math.gcd(local_devices, 128, *(part.shares for part in parts))
    return 1, 1, 1, math.gcd(local_devices // tensor, config.experts or 1), tensor


def generation_spec(spec: ModelSpec) -> ModelSpec:
    """The model on this host alone, with no device holding weights for another to gather."""
    devices = by_host(spec.mesh.local_devices)
    shape = generation_mesh(spec.config, len(devices))
    if devices[0].platform == "cpu":  # These share their cores, so more of them add only traffic.
        shape = tuple(map(math.gcd, shape, spec.mesh.axis_sizes))
    return dataclasses.replace(spec, mesh=mesh_of(devices[: math.prod(shape)], shape))


def for_generation(model: Model) -> Model:
    """Copies a model to this host, unless it is in place. All hosts must call this together."""
    spec = generation_spec(model.spec)
    everywhere = mesh_of(by_host(list(model.mesh.devices.flat)), (-1, *spec.mesh.axis_sizes[1:]))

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
