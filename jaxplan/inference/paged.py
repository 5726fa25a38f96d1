"""How layers reach earlier tokens in the engine: through its cache."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxplan.inference.cache import SCRATCH
from jaxplan.model import delta_rule
from jaxplan.model.attention.blockwise import RunningSoftmax
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import ModelSpec
from jaxplan.model.parts.base import Heads, Hidden, Visit
from jaxplan.model.remat import as_bits

_PAIR = ("keys", "values")


class Recurrence(NamedTuple):
    """A row goes on from the state `source`, and leaves that after `length` tokens in `target`."""

    source: Int[Array, " rows"]
    target: Int[Array, " rows"]
    length: Int[Array, " rows"]


@dataclasses.dataclass(frozen=True)
class Paged:
    """Where some rows' new tokens stand, and the pages of each row's blocks.

    The first `shared` blocks, if that is given, are the first row's pages in every row. Rows that
    are `chained` may each go on from an earlier one's state.
    """

    spec: ModelSpec
    pages: Int[Array, "rows blocks"]
    positions: Int[Array, "rows tokens"]
    recurrence: Recurrence
    shared: Int[Array, ""] | None = None
    chained: bool = False

    @property
    def mesh(self) -> Mesh:
        return self.spec.mesh

    def place(self, hidden: Hidden) -> Hidden:
        return hidden

    def note_routing(self, visit: Visit, probabilities: Array, chosen: Array) -> None:
        """Only training balances experts."""

    def attend(self, visit: Visit, heads: Heads) -> Array:
        stack, layer = visit.stack, visit.index
        if heads.keys_and_values is None:
            stack, layer = next(
                (name, jnp.int32(index))
                for name, _, layers in self.spec.config.stacks
                for index, number in enumerate(layers)
                if number == heads.source
            )
        else:
            self._write(visit, *heads.keys_and_values)
        return self._read([visit.cache.tokens[stack, name] for name in _PAIR], layer, heads)

    def earlier(self, visit: Visit, name: str, x: Array, count: int) -> list[Array]:
        def advance(x: Array, tail: Array, counts: Array) -> tuple[Array, Array]:
            joined = jnp.concatenate([tail.mT, x], axis=1)
            last = counts[:, None, None] + jnp.arange(count)[:, None]
            return joined, jnp.take_along_axis(joined, last, axis=1).mT

        joined = self._recur(visit, name, advance, x)
        return [joined[:, start : start + x.shape[1]] for start in reversed(range(count))]

    def delta_rule(self, visit: Visit, tokens: delta_rule.Tokens) -> Array:
        return self._recur(visit, "memory", delta_rule.on_sequences, tokens)

    def _recur(self, visit: Visit, name: str, advance: Callable, inputs: Any) -> Array:
        """`advance` takes inputs, states and counts, and gives results and new states."""

        def run(pool: Array, rows: tuple[Any, Recurrence, Array]) -> tuple[Array, Array]:
            own, (source, target, length), start = rows
            states = pool[visit.index, source]
            states = jnp.where(start.reshape(-1, *[1] * (states.ndim - 1)) > 0, states, 0)
            results, states = advance(own, states, length)
            return pool.at[visit.index, target].set(states), results

        key, rows = (visit.stack, name), (inputs, self.recurrence, self.positions[:, 0])
        if self.chained:
            one_by_one = jax.tree.map(lambda x: x[:, None], rows)
            pool, results = jax.lax.scan(run, visit.cache.states[key], one_by_one)
        else:
            pool, results = run(visit.cache.states[key], rows)
        visit.cache = visit.cache._replace(states=visit.cache.states | {key: pool})
        return results[:, 0] if self.chained else results

    def _write(self, visit: Visit, *pair: Array) -> None:
        block, offset = jnp.divmod(self.positions, BLOCK)
        page = jnp.take_along_axis(self.pages, block, axis=1, fill_value=SCRATCH)
        places = (visit.index, page[..., None], jnp.arange(pair[0].shape[2]), offset[..., None])
        tokens = dict(visit.cache.tokens)
        for name, new in zip(_PAIR, pair, strict=True):
            tokens[visit.stack, name] = tokens[visit.stack, name].at[places].set(as_bits(new))
        visit.cache = visit.cache._replace(tokens=tokens)

    def _read(
        self, cached: list[Array], layer: Array, heads: Heads
    ) -> Float[Array, "rows tokens heads head_dim"]:
        """Attends to the cache. It reads the blocks that some row reaches, and shared ones once."""
        queries, kv_heads = heads.queries, cached[0].shape[2]
        rows, tokens, _, head_dim = queries.shape
        grouped = queries.reshape(rows, tokens, kv_heads, -1, head_dim).transpose(2, 0, 3, 1, 4)
        tall = grouped.reshape(kv_heads, rows, -1, head_dim)
        reach = jnp.tile(self.positions, grouped.shape[2])[..., None]
        last = jnp.minimum(self.positions.max() // BLOCK + 1, self.pages.shape[1])

        def add(
            tall: Array, reach: Array, pages: Array, n: Array, total: RunningSoftmax
        ) -> RunningSoftmax:
            distance = reach - (n * BLOCK + jnp.arange(BLOCK))
            at = (layer, pages[None, :, n], jnp.arange(kv_heads)[:, None])
            keys, values = (jax.lax.bitcast_convert_type(part[at], tall.dtype) for part in cached)
            visible = (distance >= 0) & (distance < heads.window)
            return total.add(tall, keys, values, visible, heads.cap)

        # No row's window reaches a block before the first. A row of padding has no page.
        earliest = self.positions[:, 0].min(
            where=self.pages[:, 0] != SCRATCH, initial=last * BLOCK - 1
        )
        first, total = (
            jnp.maximum(earliest - heads.window + 1, 0) // BLOCK,
            RunningSoftmax.empty(tall),
        )
        if self.shared is not None:
            as_one, own = tall.reshape(kv_heads, 1, -1, head_dim), self.shared.clip(first, last)
            add_shared = functools.partial(add, as_one, reach.reshape(1, -1, 1), self.pages[:1])
            common = jax.lax.fori_loop(first, own, add_shared, RunningSoftmax.empty(as_one))
            total = jax.tree.map(lambda part, like: part.reshape(like.shape), common, total)
            first = own
        total = jax.lax.fori_loop(
            first, last, functools.partial(add, tall, reach, self.pages), total
        )
        if heads.sinks is not None:
            total = total.with_sinks(jnp.repeat(heads.sinks, tokens).reshape(kv_heads, 1, -1, 1))
        return total.result().reshape(grouped.shape).transpose(1, 3, 0, 2, 4).reshape(queries.shape)
