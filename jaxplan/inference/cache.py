"""The KV cache: a pool of pages, each holding one block of tokens for every layer."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int, UInt

from jaxplan.model.attention.blockwise import RunningSoftmax
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import ModelSpec
from jaxplan.model.remat import as_bits
from jaxplan.model.sharding import bytes_per_device

# Padding writes to this page, and no real token reads it.
SCRATCH = 0

_FIRST_BYTES_ON_A_CPU = 1 << 30
_FIRST_SHARE_OF_A_DEVICE = 1 / 8


class Cache(NamedTuple):
    """The keys and values, in contiguous pages. To read any other slice, a TPU copies them all."""

    keys: UInt[Array, "layers pages kv_heads block head_dim"]
    values: UInt[Array, "layers pages kv_heads block head_dim"]

    @property
    def pages(self) -> int:
        return self.keys.shape[1]


def most_pages(spec: ModelSpec, slots: int) -> int:
    """The pages that hold every slot at the full context, with nothing shared."""
    return 1 + slots * -(-spec.config.context // BLOCK)


def pool_sizes(spec: ModelSpec, slots: int) -> list[int]:
    """The sizes that the pool grows through, so that a long context costs only once it is used."""
    limit = (spec.mesh.devices.flat[0].memory_stats() or {}).get("bytes_limit")
    first_bytes = limit * _FIRST_SHARE_OF_A_DEVICE if limit else _FIRST_BYTES_ON_A_CPU
    first = max(2, int(first_bytes / bytes_per_device(cache_shapes(spec, 1))))
    sizes = [most_pages(spec, slots)]
    while sizes[0] > 2 * first:
        sizes.insert(0, sizes[0] // 2 if sizes[0] > 3 * first else first)
    return sizes


def cache_shapes(spec: ModelSpec, pages: int) -> Cache:
    config, bits = spec.config, f"uint{8 * jnp.dtype(spec.compute.dtype).itemsize}"
    shape = (config.layers, pages, config.kv_heads, BLOCK, config.head_dim)
    by_head = NamedSharding(spec.mesh, P(None, None, "tensor"))
    return Cache._make([jax.ShapeDtypeStruct(shape, bits, sharding=by_head)] * 2)


def empty_cache(spec: ModelSpec, pages: int) -> Cache:
    shapes = cache_shapes(spec, pages)
    return Cache(*(jnp.zeros(part.shape, part.dtype, device=part.sharding) for part in shapes))


def enlarged(cache: Cache, pages: int) -> Cache:
    """Grows the cache. Each old half is deleted once it is copied, to keep the peak low."""

    def padded(part: Array) -> Array:
        room = ((0, 0), (0, pages - cache.pages), (0, 0), (0, 0), (0, 0))
        larger = jax.jit(jnp.pad, static_argnums=1, out_shardings=part.sharding)(part, room)
        larger.block_until_ready()
        part.delete()
        return larger

    return Cache(*map(padded, cache))


@functools.partial(jax.jit, donate_argnums=0)
def copy_page(cache: Cache, source: int, target: int) -> Cache:
    return Cache(*(part.at[:, target].set(part[:, source]) for part in cache))


class PagedAttentionMetadata(NamedTuple):
    """Where some rows' new tokens stand, and the pages of each row's blocks.

    The first `shared` blocks, if that is given, are the first row's pages in every row.
    """

    pages: Int[Array, "rows blocks"]
    positions: Int[Array, "rows tokens"]
    shared: Int[Array, ""] | None = None

    def write(self, cache: Cache, layer: Array, keys: Array, values: Array) -> Cache:
        block, offset = jnp.divmod(self.positions, BLOCK)
        page = jnp.take_along_axis(self.pages, block, axis=1, fill_value=SCRATCH)
        places = (layer, page[..., None], jnp.arange(keys.shape[2]), offset[..., None])
        return Cache(
            cache.keys.at[places].set(as_bits(keys)), cache.values.at[places].set(as_bits(values))
        )

    def attend(
        self,
        cache: Cache,
        layer: Array,
        queries: Float[Array, "rows tokens heads head_dim"],
        window: Array,
        cap: float,
    ) -> Float[Array, "rows tokens heads head_dim"]:
        """Attends to the cache. It reads the blocks that some row reaches, and shared ones once."""
        (rows, tokens, _, head_dim), kv_heads = queries.shape, cache.keys.shape[2]
        grouped = queries.reshape(rows, tokens, kv_heads, -1, head_dim).transpose(2, 0, 3, 1, 4)
        tall = grouped.reshape(kv_heads, rows, -1, head_dim)
        reach = jnp.tile(self.positions, grouped.shape[2])[..., None]
        last = jnp.minimum(self.positions.max() // BLOCK + 1, self.pages.shape[1])

        def add(
            tall: Array, reach: Array, pages: Array, n: Array, total: RunningSoftmax
        ) -> RunningSoftmax:
            distance = reach - (n * BLOCK + jnp.arange(BLOCK))
            at = (layer, pages[None, :, n], jnp.arange(kv_heads)[:, None])
            keys, values = (jax.lax.bitcast_convert_type(part[at], tall.dtype) for part in cache)
            return total.add(tall, keys, values, (distance >= 0) & (distance < window), cap)

        first, total = jnp.int32(0), RunningSoftmax.empty(tall)
        if self.shared is not None:
            as_one, first = tall.reshape(kv_heads, 1, -1, head_dim), jnp.minimum(self.shared, last)
            add_shared = functools.partial(add, as_one, reach.reshape(1, -1, 1), self.pages[:1])
            common = jax.lax.fori_loop(0, first, add_shared, RunningSoftmax.empty(as_one))
            total = jax.tree.map(lambda part, like: part.reshape(like.shape), common, total)
        total = jax.lax.fori_loop(
            first, last, functools.partial(add, tall, reach, self.pages), total
        )
        return total.result().reshape(grouped.shape).transpose(1, 3, 0, 2, 4).reshape(queries.shape)
