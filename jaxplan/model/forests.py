"""How layers reach earlier tokens in rows of forests, where token j is seen up to `ends[j]`."""

import dataclasses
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

_SPLIT, _ROUTING = P(ROWS, None, "tensor"), "routing"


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

        def attention(q: Array, k: Array, v: Array, mask: ForestMask, sinks: Any) -> Array:
            return kernel(q, k, v, mask, cap=heads.cap, sinks=sinks)

        mask = ForestMask(self.ends, self.positions, self.positions + heads.window)
        on_devices = self._on_devices(attention, _SPLIT, _SPLIT, _SPLIT, P(ROWS), P("tensor"))
        return on_devices(heads.queries, *pair, mask, heads.sinks)

    def earlier(self, visit: Visit, name: str, x: Array, count: int) -> list[Array]:
        found = [x]
        for _ in range(count):
            at_parent = jax.vmap(lambda row, parents: row[parents])(found[-1], self.parents)
            found.append(jnp.where(self.parents[..., None] >= 0, at_parent, 0))
        return found[1:]

    def delta_rule(self, visit: Visit, tokens: delta_rule.Tokens) -> Array:
        on_devices = self._on_devices(delta_rule.on_forests, _SPLIT, P(ROWS), P(ROWS))
        return on_devices(tokens, self.parents, self.ends)

    def note_routing(self, visit: Visit, probabilities: Array, chosen: Array) -> None:
        if _ROUTING in visit.cache:
            total = visit.cache[_ROUTING] + jnp.stack([probabilities, chosen], axis=-2)
            visit.cache = visit.cache | {_ROUTING: total}

    def _on_devices(self, function: Any, *splits: P) -> Any:
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=splits, out_specs=_SPLIT, check_vma=False
        )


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
