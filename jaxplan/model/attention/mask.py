"""Which tokens of a forest attend to which, and the blocks of that mask that are not empty."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

# Rows are a whole number of these long.
BLOCK = 128
MASKED = -1e30


class ForestMask(NamedTuple):
    """Token i attends to token j iff j <= i < ends[j] and positions[i] < expiry[j].

    A token's expiry is its position plus the layer's sliding window. Every token attends to itself.
    """

    ends: Int[Array, "rows tokens"]
    positions: Int[Array, "rows tokens"]
    expiry: Int[Array, "rows tokens"]

    def needed_blocks(
        self, query_block: int = BLOCK, key_block: int = BLOCK
    ) -> Bool[Array, "rows query_blocks key_blocks"]:
        """Whether a block of queries may attend to a block of keys. The rest are skipped."""
        rows, tokens = self.ends.shape
        first_query = jnp.arange(0, tokens, query_block)[:, None]
        first_key = jnp.arange(0, tokens, key_block)
        ends, expiry = (x.reshape(rows, 1, -1, key_block).max(-1) for x in (self.ends, self.expiry))
        shallowest = self.positions.reshape(rows, -1, 1, query_block).min(-1)
        return (
            (first_key < first_query + query_block) & (first_query < ends) & (shallowest < expiry)
        )


def schedule(needed: Bool[Array, "*outer inner"]) -> tuple[Array, Array]:
    """For each outer block, the inner ones with those it needs first, and how many it needs."""
    return jnp.argsort(~needed, axis=-1, stable=True), needed.sum(-1)
