"""What one device's queries may read in its part of the cache."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from jaxplan.model.attention.mask import BLOCK


class Cached(NamedTuple):
    """Token j of a row's page n stands at `n * stride + j`, counted as `positions` are.

    A query sees those from its own position back to fewer than `window` before it. The first
    `shared` pages, if that is given, are the first row's in every row.
    """

    keys: Shaped[Array, "layers pages kv_heads block head_dim"]
    values: Shaped[Array, "layers pages kv_heads block head_dim"]
    layer: Int[Array, ""]
    pages: Int[Array, "rows places"]
    positions: Int[Array, "rows queries"]
    window: Int[Array, ""]
    shared: Int[Array, ""] | None = None

    def spans(self, tile: int, stride: int) -> tuple[Int[Array, "rows tiles"], Array]:
        """For each `tile` queries, the first of their row's pages that they see, and the end."""
        positions = self.positions.reshape(len(self.pages), -1, tile)
        end = (positions.max(-1) // stride + 1).clip(0, self.pages.shape[1])
        first = (positions.min(-1) - self.window + 1 + stride - BLOCK) // stride
        return first.clip(0, end), end

    def in_tiles(self, queries: Array, tile: int) -> tuple[Array, "Cached"]:
        """Pads the queries to a whole number of tiles, with copies of the last."""
        extra = (0, -queries.shape[2] % tile)
        positions = jnp.pad(self.positions, ((0, 0), extra), "edge")
        padded = jnp.pad(queries, ((0, 0), (0, 0), extra, (0, 0)), "edge")
        return padded, self._replace(positions=positions)
