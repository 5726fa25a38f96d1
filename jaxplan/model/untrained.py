"""Finds the chat template's tokens that a base model was never trained on.

Such tokens all have much the same row, so no change to the layers can make the model write one
and not the others. An adapter needs rows of its own for them, or the model never learns to stop.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplan.core.chat import ChatFormat
from jaxplan.core.records import Message
from jaxplan.model.model import Model
from jaxplan.model.sharding import replicated

# As a share of a typical row's distance from the mean. SmolLM2-135M's end token is 0.02 from its
# nearest neighbour in the base model, and 0.2 after instruction tuning. A word is about 1.
_ALIKE = 0.1


def untrained_tokens(model: Model) -> list[int]:
    """The template's tokens that can't be told from others as they are read, or as they end a turn.

    Other output rows say nothing: a chat model, too, never learns to write a turn's header.
    """
    config, ids = model.spec.config, np.array(_template_tokens(model.chat))
    find = jax.jit(_indistinct, static_argnums=2, out_shardings=replicated(model.spec.mesh))
    read, written = (
        np.asarray(find(model.params[name], ids, config.vocab_size))
        for name in ("embedding", "embedding" if config.tied_head else "head")
    )
    return ids[read | (written & (ids == model.chat.end_of_turn))].tolist()


def _template_tokens(chat: ChatFormat) -> list[int]:
    """A template may spell a token out for a rare case, or put one together from a role."""
    source = str(chat.tokenizer.chat_template)
    rendered = chat.prompt([Message(role, "") for role in ("system", "user")])
    added = chat.tokenizer.get_added_vocab().items()
    return sorted({chat.end_of_turn, *(n for text, n in added if text in source or n in rendered)})


def _indistinct(
    table: Float[Array, "padded_vocab width"], ids: Int[Array, " tokens"], vocab_size: int
) -> Bool[Array, " tokens"]:
    """Whether each row is all but another token's, the mean that new rows start as, or zero."""
    rows = table[:vocab_size].astype(jnp.float32)
    mean = rows.mean(0)

    def nearest(token: Array) -> Array:
        others = jnp.linalg.norm(rows - rows[token], axis=1).at[token].set(jnp.inf)
        starts = jnp.linalg.norm(jnp.stack([rows[token] - mean, rows[token]]), axis=1)
        return jnp.minimum(others.min(), starts.min())

    return jax.lax.map(nearest, ids) < _ALIKE * jnp.median(jnp.linalg.norm(rows - mean, axis=1))
