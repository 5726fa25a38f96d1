"""How layers reach earlier tokens in the engine: through its cache."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxplan.inference.attention import paged_attention
from jaxplan.inference.attention.cached import Cached
from jaxplan.inference.cache import BY_HEAD, PAGES, SCRATCH, page_tokens
from jaxplan.model import delta_rule
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import ModelSpec
from jaxplan.model.parts.base import Heads, Hidden, Visit
from jaxplan.model.sharding import WEIGHTS

_PAIR = ("keys", "values")


class Recurrence(NamedTuple):
    """A row goes on from the state `source`, and leaves that after `length` tokens in `target`."""

    source: Int[Array, " rows"]
    target: Int[Array, " rows"]
    length: Int[Array, " rows"]


@dataclasses.dataclass(frozen=True)
class Paged:
    """Where some rows' new tokens stand, and each row's pages.

    The first `shared` pages, if that is given, are the first row's in every row. Rows that
    are `chained` may each go on from an earlier one's state.
    """

    spec: ModelSpec
    pages: Int[Array, "rows places"]
    positions: Int[Array, "rows tokens"]
    recurrence: Recurrence
    shared: Int[Array, ""] | None = None
    chained: bool = False

    @property
    def mesh(self) -> Mesh:
        return self.spec.mesh

    def place(self, hidden: Hidden) -> Hidden:
        """Splits it as the matrices that read it are, so that it travels and they don't."""
        by_width = NamedSharding(self.mesh, P(None, None, WEIGHTS))
        return jax.lax.with_sharding_constraint(hidden, by_width)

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
        def write(part: Array, new: Array, layer: Array, pages: Array, positions: Array) -> Array:
            place, offset = jnp.divmod(_counted_here(positions), page_tokens(self.spec))
            page = jnp.take_along_axis(pages, place, axis=1, fill_value=SCRATCH)
            at = (layer, page[..., None], jnp.arange(new.shape[2]), offset[..., None])
            return part.at[at].set(new.view(part.dtype), mode="drop")  # The rest are others'.

        on_devices = self._on_devices(write, (PAGES, BY_HEAD, P(), P(), P()), PAGES)
        tokens, where = dict(visit.cache.tokens), (visit.index, self.pages, self.positions)
        for name, new in zip(_PAIR, pair, strict=True):
            tokens[visit.stack, name] = on_devices(tokens[visit.stack, name], new, *where)
        visit.cache = visit.cache._replace(tokens=tokens)

    def _read(
        self, pair: list[Array], layer: Array, heads: Heads
    ) -> Float[Array, "rows tokens heads head_dim"]:
        """Each device attends to its own part of the pages, and they then join their results."""
        attention, stride = paged_attention(self.spec.compute.attention), page_tokens(self.spec)

        def read(queries: Array, cached: Cached, sinks: Array | None) -> Array:
            (rows, tokens, _, head_dim), kv_heads = queries.shape, cached.keys.shape[2]
            grouped = jnp.moveaxis(queries.reshape(rows, tokens, kv_heads, -1, head_dim), 2, 0)
            positions = jnp.repeat(_counted_here(cached.positions), grouped.shape[3], axis=1)
            tall = grouped.reshape(kv_heads, rows, -1, head_dim)
            total = attention(
                tall, cached._replace(positions=positions), stride=stride, cap=heads.cap
            )
            if stride > BLOCK:
                largest, summed = (
                    functools.partial(reduce, axis_name=WEIGHTS)
                    for reduce in (jax.lax.pmax, jax.lax.psum)
                )
                total = total.joined(largest, summed)
            if sinks is not None:
                total = total.with_sinks(jnp.tile(sinks.reshape(kv_heads, 1, -1, 1), (tokens, 1)))
            return jnp.moveaxis(total.result().reshape(grouped.shape), 0, 2).reshape(queries.shape)

        where = (layer, self.pages, self.positions, heads.window, self.shared)
        splits = (BY_HEAD, Cached._make((PAGES, PAGES, *[P()] * len(where))), P("tensor"))
        return self._on_devices(read, splits, BY_HEAD)(
            heads.queries, Cached._make((*pair, *where)), heads.sinks
        )

    def _on_devices(self, function: Callable, inputs: Any, output: P) -> Callable[..., Array]:
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=output, check_vma=False
        )


def _counted_here(positions: Array) -> Array:
    """Counts them from the start of this device's block of the first page."""
    return positions - BLOCK * jax.lax.axis_index(WEIGHTS)
