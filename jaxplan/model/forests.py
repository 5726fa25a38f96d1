"""How layers reach earlier tokens in rows of forests, where token j is seen up to `ends[j]`.

The mesh's sequence axis splits a row's tokens. To mix them, its devices trade their tokens of all
heads for all tokens of some heads (Jacobs et al. 2023, arXiv 2309.14509). Each then has the same
blocks to compute, however uneven the forest is.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxplan.model import delta_rule
from jaxplan.model.architecture import Compute, DecoderConfig
from jaxplan.model.attention import forest_attention
from jaxplan.model.attention.mask import BLOCK, ForestMask
from jaxplan.model.parts.attention import Attention
from jaxplan.model.parts.base import Heads, Hidden, Visit
from jaxplan.model.sharding import ROWS

_SPLIT, _ROUTING = P(ROWS, "sequence", "tensor"), "routing"


@dataclasses.dataclass(frozen=True)
class Forests:
    """The cache holds only what layers hand on: shared keys and values, and the routing so far."""

    mesh: Mesh
    compute: Compute
    positions: Int[Array, "rows tokens"]
    ends: Int[Array, "rows tokens"]
    parents: Int[Array, "rows tokens"]

    @classmethod
    def of(cls, mesh: Mesh, compute: Compute, positions: Array, ends: Array) -> Self:
        return cls(mesh, compute, positions, ends, _parents(ends))

    def empty_cache(self, config: DecoderConfig) -> dict[str, Any]:
        shape, cache = self.ends.shape, dict[str, Any]()
        for mixer in (kind.mixer for kind in config.kinds):
            if isinstance(mixer, Attention) and mixer.source is not None:
                heads = jnp.zeros((*shape, mixer.kv_heads, mixer.head_dim), self.compute.dtype)
                cache[str(mixer.source)] = (heads, heads)
        return cache | (
            {_ROUTING: jnp.zeros((*shape, 2, config.experts))} if config.balancing else {}
        )

    def place(self, hidden: Hidden) -> Hidden:
        return jax.lax.with_sharding_constraint(hidden, NamedSharding(self.mesh, _SPLIT))

    def attend(self, visit: Visit, heads: Heads) -> Array:
        """Each device attends within its own rows and heads, and skips their empty blocks."""
        kernel, pair = forest_attention(self.compute.attention), heads.keys_and_values
        if pair is None:
            pair = visit.cache[str(heads.source)]
        elif heads.source is not None:  # Of the layers that name one source, it is the last.
            visit.cache = visit.cache | {str(heads.source): pair}

        def attention(arrays: tuple[Array, ...], mask: ForestMask) -> Array:
            sinks = None if heads.sinks is None else arrays[3][0, 0]
            return kernel(*arrays[:3], mask, cap=heads.cap, sinks=sinks)

        # Devices that share a group of queries each need a copy of its keys and values.
        count, split = pair[0].shape[2], self.mesh.shape["sequence"]
        group = heads.queries.shape[2] // count
        needed = split // math.gcd(split, count // self.mesh.shape["tensor"])
        copies = needed if group % needed == 0 else group
        arrays = (heads.queries, *(jnp.repeat(x, copies, axis=2) for x in pair))
        if heads.sinks is not None:  # They go to a head's device with its queries.
            arrays += (jnp.broadcast_to(heads.sinks, heads.queries.shape[:3]),)
        mask = ForestMask(self.ends, self.positions, self.positions + heads.window)
        return self._by_head(attention, arrays, mask)

    def earlier(self, visit: Visit, name: str, x: Array, count: int) -> list[Array]:
        def ancestors(x: Array, parents: Array) -> list[Array]:
            found = [x]
            for _ in range(count):
                at_parent = jax.vmap(lambda row, own: row[own])(found[-1], parents)
                found.append(jnp.where(parents[..., None] >= 0, at_parent, 0))
            return found[1:]

        return self._by_head(ancestors, x, self.parents)

    def delta_rule(self, visit: Visit, tokens: delta_rule.Tokens) -> Array:
        return self._by_head(delta_rule.on_forests, tokens, self.parents, self.ends)

    def note_routing(self, visit: Visit, probabilities: Array, chosen: Array) -> None:
        if _ROUTING in visit.cache:
            total = visit.cache[_ROUTING] + jnp.stack([probabilities, chosen], axis=-2)
            visit.cache = visit.cache | {_ROUTING: total}

    def _by_head(self, function: Callable[..., Any], arrays: Any, *by_row: Any) -> Any:
        """Calls `function` on each device, with whole rows of some heads. Those are axis 2."""
        split = self.mesh.shape["sequence"]

        def whole_rows(x: Array) -> Array:
            padding = [(0, 0), (0, 0), (0, -x.shape[2] % split)] + [(0, 0)] * (x.ndim - 3)
            return jax.lax.all_to_all(jnp.pad(x, padding), "sequence", 2, 1, tiled=True)

        def on_one_device(arrays: Any, *by_row: Any) -> Any:
            if split == 1:
                return function(arrays, *by_row)
            count = jax.tree.leaves(arrays)[0].shape[2]
            return jax.tree.map(
                lambda x: jax.lax.all_to_all(x, "sequence", 1, 2, tiled=True)[:, :, :count],
                function(jax.tree.map(whole_rows, arrays), *by_row),
            )

        splits = (_SPLIT, *[P(ROWS)] * len(by_row))
        return jax.shard_map(
            on_one_device, mesh=self.mesh, in_specs=splits, out_specs=_SPLIT, check_vma=False
        )(arrays, *by_row)


def imbalance(cache: dict[str, Any], ends: Array) -> Float[Array, "rows tokens"]:
    """The balancing loss (Fedus et al. 2021) of the sequence that would end at each token.

    That is the number of experts, times the sum over them of the mean probability times the mean
    number of picks. The means are over layers and the sequence's tokens, shared or not.
    """

    def along_paths(routing: Array, ends: Array) -> Array:
        return routing.at[ends].add(-routing, mode="drop").cumsum(0)

    probabilities, picks = jnp.unstack(jax.vmap(along_paths)(cache[_ROUTING], ends), axis=-2)
    count = jax.lax.stop_gradient(probabilities.sum(-1))  # Each token adds 1 in each layer.
    return picks.shape[-1] * (probabilities * picks).sum(-1) / count**2


def _parents(ends: Int[Array, "rows tokens"]) -> Int[Array, "rows tokens"]:
    """The last token before each whose subtree holds it, or -1."""
    index = jnp.arange(ends.shape[1])

    def parent(token: Array) -> Array:
        return jnp.where((index < token) & (token < ends), index, -1).max(-1)

    return jax.lax.map(parent, index, batch_size=BLOCK).T
