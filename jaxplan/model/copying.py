"""Starts a new model off with the two heads that copy from its context.

An agent must see that "mug" is among the things listed, and read off the number after it. That
takes an induction circuit (Olsson et al. 2022), which a tiny model needs many epochs to discover.
Wired in at the start, it is useful from the first step, and training keeps and refines it. The
architecture is unchanged: these are only initial values, and they hold no knowledge of any task.
"""

import jax
import jax.numpy as jnp

from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.decoder import Params
from jaxplan.model.parts.attention import Attention

_CONSTANT = 4.0
# Normalised queries and keys bound the logits. At a scale of 1 no head can single out a token.
_SHARPNESS = 1.7
# Among this many tokens most are too rare to learn a code. Each then starts with one that is as
# long as any other, and large enough to be predicted as it is.
_MANY_TOKENS, _RARE_TOKEN_CODE = 2048, 0.15


def with_copying_heads(config: DecoderConfig, params: Params) -> Params:
    """Rewires the first head of layers 1 and 2 in fresh `params`, which have an untied head.

    The residual stream gets a constant, a code that tokens are matched by, a code that they are
    copied by, and room for the previous token's matching code.
    """
    attention = config.kinds[0].mixer
    assert isinstance(attention, Attention)
    size, half = min(attention.head_dim, (config.width - 1) // 3), attention.head_dim // 2
    lanes = jnp.arange(size)
    match, copy, previous = 1 + lanes, 1 + size + lanes, config.width - size + lanes

    def wiring(sources: jax.Array) -> jax.Array:
        """The [width, head_dim] matrix that reads these parts of the stream into a head."""
        return jnp.zeros((config.width, attention.head_dim)).at[sources, lanes].set(1)

    # Layer 1 looks one token back: its query is its key, turned back by one position.
    angles = attention.rope.theta ** (-jnp.arange(half) / half)
    fast = jnp.tile(2 * 0.7 ** jnp.arange(half), 2)
    constant = jnp.zeros((config.width, 1)).at[0].set(1)
    look_back = {
        "query": constant * fast * jnp.concatenate([jnp.cos(angles), -jnp.sin(angles)]),
        "key": constant * fast * (jnp.arange(attention.head_dim) < half),
        "value": wiring(match),
        "output": wiring(previous).T,
    }
    # Layer 2 finds what followed this token before, in the lanes that rotate least with distance.
    slow = jnp.arange(attention.head_dim) % half >= half // 3
    recall = {
        "query": wiring(match) * slow,
        "key": wiring(previous) * slow,
        "value": wiring(copy),
        "output": 0.5 * wiring(copy).T,
    }

    layers = dict(params["layers"])
    for name in look_back:
        kernel = layers[name]["kernel"]
        for layer, head in enumerate((look_back[name], recall[name])[: config.layers]):
            kernel = kernel.at[layer, : head.shape[0], : head.shape[1]].set(head)
        layers[name] = {"kernel": kernel}
    for name in ("query_norm", "key_norm"):
        layers[name] = {"scale": layers[name]["scale"] * _SHARPNESS}
    # The output head reads the same codes, so a copied token is a predicted one. The embedding is
    # large so that the layers' first updates don't drown it.
    drawn = params["embedding"]
    if config.vocab_size > _MANY_TOKENS:
        drawn = jnp.sign(drawn) * _RARE_TOKEN_CODE
    codes = drawn.at[:, 0].set(0).at[:, previous].set(0)
    embedding = (codes / drawn.std()).at[:, 0].set(_CONSTANT)
    return params | {"embedding": embedding, "head": codes, "layers": layers}
