"""The engine's cache: pages of tokens, and states of recurrent layers.

The mesh's tensor axis splits the heads. Along its other axes, each device has one block of a page.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Shaped

from jaxplan.inference.attention import paged_kernel
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import WEIGHTS, bytes_per_device

# Padding writes to this page and this state, and no real token reads them.
SCRATCH = 0
BY_HEAD, PAGES = P(None, None, "tensor"), P(None, None, "tensor", WEIGHTS)

_FIRST_BYTES_ON_A_CPU = 1 << 30
_FIRST_SHARE_OF_A_DEVICE = 1 / 8
_SHARED_STATES = 8


class Cache(NamedTuple):
    """By stack and name. Pages are contiguous: to read any other slice, a TPU copies them all."""

    tokens: dict[tuple[str, str], Shaped[Array, "layers pages kv_heads page head_dim"]]
    states: dict[tuple[str, str], Float[Array, "layers states ..."]]


def page_tokens(spec: ModelSpec) -> int:
    return BLOCK * math.prod(spec.mesh.shape[axis] for axis in WEIGHTS)


def most_pages(spec: ModelSpec, slots: int) -> int:
    """The pages that hold every slot at the full context, with nothing shared."""
    return 1 + slots * -(-spec.config.context // page_tokens(spec))


def state_count(slots: int) -> int:
    """Each slot has its own state, and room for the snapshots that it starts from and leaves."""
    return 1 + 3 * slots + _SHARED_STATES


def pool_sizes(spec: ModelSpec, slots: int) -> list[int]:
    """The sizes that the pool grows through, so that a long context costs only once it is used."""
    limit = (spec.mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
    first_bytes = limit * _FIRST_SHARE_OF_A_DEVICE if limit else _FIRST_BYTES_ON_A_CPU
    first = max(2, int(first_bytes / (bytes_per_device(cache_shapes(spec, 1, slots).tokens) or 1)))
    sizes = [most_pages(spec, slots)]
    while sizes[0] > 2 * first:
        sizes.insert(0, sizes[0] // 2 if sizes[0] > 3 * first else first)
    return sizes


def cache_shapes(spec: ModelSpec, pages: int, slots: int) -> Cache:
    def shaped(shape: tuple[int, ...], dtype: str, split: P) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(spec.mesh, split))

    dtype: str = spec.compute.dtype
    if paged_kernel(spec.compute.attention) == "blockwise":
        # To update a part of a bfloat16 array, a CPU converts all of it.
        dtype = f"uint{8 * jnp.dtype(dtype).itemsize}"
    cache = Cache({}, {})
    for stack, kind, layers in spec.config.stacks:
        for name, (heads, size) in kind.mixer.cached_tokens().items():
            shape = (len(layers), pages, heads, page_tokens(spec), size)
            cache.tokens[stack, name] = shaped(shape, dtype, PAGES)
        for name, own in kind.mixer.cached_states().items():
            states = (len(layers), state_count(slots), *own)
            cache.states[stack, name] = shaped(states, "float32", BY_HEAD)
    return cache


def empty_cache(spec: ModelSpec, pages: int, slots: int) -> Cache:
    shapes = cache_shapes(spec, pages, slots)
    return jax.tree.map(
        lambda part: jnp.zeros(part.shape, part.dtype, device=part.sharding), shapes
    )


def enlarged(cache: Cache, pages: int) -> Cache:
    """Grows the cache. Each old part is deleted once it is copied, to keep the peak low."""

    def padded(part: Array) -> Array:
        room = ((0, 0), (0, pages - part.shape[1]), (0, 0), (0, 0), (0, 0))
        larger = jax.jit(jnp.pad, static_argnums=1, out_shardings=part.sharding)(part, room)
        larger.block_until_ready()
        part.delete()
        return larger

    return cache._replace(tokens=jax.tree.map(padded, cache.tokens))


@functools.partial(jax.jit, donate_argnums=0)
def copy_page(cache: Cache, source: int, target: int) -> Cache:
    copied = jax.tree.map(lambda part: part.at[:, target].set(part[:, source]), cache.tokens)
    return cache._replace(tokens=copied)
