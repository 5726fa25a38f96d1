"""The copy of a model that generates. Weights go to it from device to device."""

import dataclasses
import math
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxplan.core.errors import require_choice
from jaxplan.model import lora
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.hardware import memory_of
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import abstract_mesh, by_host, bytes_per_device, laid_out, mesh_of

# Whether each host has a copy of its own, or one copy is spread over all devices.
Generation = Literal["auto", "host", "all"]

# The rest of a device is for the cache, and for what training keeps.
_LARGEST_SHARE_OF_A_COPY = 0.5


def generation_shape(
    spec: ModelSpec, generation: Generation, per_host: int, memory: float
) -> tuple[int, ...]:
    """The shape of the mesh that generates, where each device has that much `memory`."""
    own = _shape(spec.config, per_host, uses_all=False)
    if generation == "auto" and spec.mesh.size > per_host:
        copy = dataclasses.replace(spec, mesh=abstract_mesh(own)).shapes(frozen=True)
        generation = "all" if bytes_per_device(copy) > _LARGEST_SHARE_OF_A_COPY * memory else "host"
    return _shape(spec.config, spec.mesh.size, uses_all=True) if generation == "all" else own


def _shape(config: DecoderConfig, devices: int, *, uses_all: bool) -> tuple[int, ...]:
    """Devices share out the heads and the experts. Any that are left split each matrix's width."""
    parts = (part for kind in config.kinds for part in (kind.mixer, kind.feed_forward))
    tensor = math.gcd(devices, 128, *(part.shares for part in parts))
    expert = math.gcd(devices // tensor, config.experts or 1)
    return 1, devices // tensor // expert if uses_all else 1, 1, expert, tensor


def generation_spec(spec: ModelSpec, generation: Generation = "auto") -> ModelSpec:
    """The model on the devices that generate with it."""
    require_choice("generation", generation, get_args(Generation))
    devices = by_host(spec.mesh.local_devices)
    on_cpus = devices[0].platform == "cpu"
    # Every host must decide alike, and their CPUs may differ in memory.
    memory = math.inf if on_cpus else memory_of(devices[0])
    shape = generation_shape(spec, generation, len(devices), memory)
    if generation == "all" or math.prod(shape) > len(devices):
        return dataclasses.replace(spec, mesh=laid_out(list(spec.mesh.devices.flat), shape))
    if on_cpus:  # These share their cores, so more of them add only traffic.
        shape = tuple(map(math.gcd, shape, spec.mesh.axis_sizes))
    return dataclasses.replace(spec, mesh=mesh_of(devices[: math.prod(shape)], shape))


def for_generation(model: Model, generation: Generation = "auto") -> Model:
    """Copies a model there, unless it is in place. All hosts must call this together."""
    return _moved(model, generation_spec(model.spec, generation))


def snapshot(model: Model) -> Model:
    """A copy that outlives the next train step. It takes any devices that the mesh leaves free."""
    spec = model.spec
    trained, frozen = lora.split(spec, model.params)
    types = lora.split(spec, spec.shapes(frozen=True))[0]
    copied = jax.tree.map(lambda leaf, target: jnp.array(leaf, target.dtype), trained, types)
    model = dataclasses.replace(model, params=lora.join(copied, frozen))
    if free := [each for each in jax.local_devices() if each not in spec.mesh.local_devices]:
        shape = _shape(spec.config, len(free), uses_all=False)
        spec = dataclasses.replace(spec, mesh=mesh_of(free[: math.prod(shape)], shape))
    return _moved(model, spec)


def _moved(model: Model, spec: ModelSpec) -> Model:
    def moved(leaf: jax.Array, target: jax.ShapeDtypeStruct) -> jax.Array:
        leaf = leaf.astype(target.dtype)
        if leaf.is_fully_addressable or not target.sharding.is_fully_addressable:
            return (
                leaf if leaf.sharding == target.sharding else jax.device_put(leaf, target.sharding)
            )
        return _own_copy(leaf, target, model.mesh)

    params = jax.tree.map(moved, model.params, spec.shapes(frozen=True))
    return dataclasses.replace(model, spec=spec, params=params)


def _own_copy(leaf: jax.Array, target: jax.ShapeDtypeStruct, mesh: Mesh) -> jax.Array:
    """Spreads whole copies over all hosts, and keeps this host's."""
    everywhere = mesh_of(
        by_host(list(mesh.devices.flat)), (-1, *target.sharding.mesh.axis_sizes[1:])
    )
    spread = jax.device_put(leaf, target.sharding.update(mesh=everywhere))
    own = [s.data for s in spread.addressable_shards if s.device in target.sharding.device_set]
    return jax.make_array_from_single_device_arrays(leaf.shape, target.sharding, own)
