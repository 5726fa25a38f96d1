"""The compiled half of the engine: filling the KV cache, and decoding from it.

Agents repeat themselves and quote what they saw. So each step of decoding also tries a draft: the
tokens that followed the last time that the text ended as it does now. Those that the model would
have written anyway are kept, so the text is the same, and takes fewer steps.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxplan.inference.cache import Cache
from jaxplan.inference.paged import Paged, Recurrence
from jaxplan.model.compiling import Program
from jaxplan.model.decoder import Params
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import replicated

BURST = 4
NO_TOKEN = -1
# How far back drafts are looked for, and how many tokens of the ending are compared.
RECALL = 2048
_ENDING = 6


class Decoding(NamedTuple):
    """A group of sequences. The last of `recent` is at `position`, and is not in the cache yet.

    `bias` is added to the logit of the token `favoured`, for the next token only. `state` is where
    recurrent layers have theirs.
    """

    pages: Int[Array, "rows places"]
    recent: Int[Array, "rows recall"]
    position: Int[Array, " rows"]
    max_new_tokens: Int[Array, " rows"]
    temperature: Float[Array, " rows"]
    top_p: Float[Array, " rows"]
    seed: Int[Array, " rows"]
    favoured: Int[Array, " rows"]
    bias: Float[Array, " rows"]
    state: Int[Array, " rows"]


@functools.partial(Program, static_argnums=0, donate_argnums=2)
def prefill(
    spec: ModelSpec,
    params: Params,
    cache: Cache,
    pages: Int[Array, "rows places"],
    tokens: Int[Array, "rows chunk"],
    starts: Int[Array, " rows"],
    recurrence: Recurrence,
) -> Cache:
    """Writes chunks of prompts to the cache.

    Rows may be chunks of one prompt, because each layer writes all rows before it reads any.
    Padding leaves junk after a prompt's tokens, which is overwritten before anything reads it.
    """
    positions = starts[:, None] + jnp.arange(tokens.shape[1])
    paged = Paged(spec, pages, positions, recurrence, chained=True)
    return spec.bind(params)(tokens, paged, cache).cache


@functools.partial(Program, static_argnums=(0, 1, 2), donate_argnums=4)
def decode(
    spec: ModelSpec,
    stop_ids: tuple[int, ...],
    width: int,
    params: Params,
    cache: Cache,
    group: Decoding,
) -> tuple[Cache, Int[Array, "burst rows width"]]:
    """Decodes `BURST` steps on the device. `NO_TOKEN` pads each to `width` tokens."""
    State = tuple[Array, Cache, Decoding, Array]
    alike = (group.pages == group.pages[0]) | (group.max_new_tokens == 0)[:, None]
    shared, offsets = alike.all(0).cumprod().sum(), jnp.arange(width)

    def unfinished(state: State) -> Array:
        step, _, group, _ = state
        return (step < BURST) & (group.max_new_tokens > 0).any()

    def advance(state: State) -> State:
        step, cache, group, written = state
        tried = _with_draft(group.recent, width)
        recurrence = Recurrence(group.state, group.state, jnp.ones_like(group.state))
        paged = Paged(spec, group.pages, group.position[:, None] + offsets, recurrence, shared)
        decoder = spec.bind(params)
        hidden, _, cache = decoder(tried, paged, cache)
        logits, rows = decoder.logits(hidden), jnp.arange(len(tried))
        logits = logits.at[rows, 0, group.favoured].add(jnp.where(step == 0, group.bias, 0))
        chosen = _sample(spec.mesh, logits, paged.positions, group)
        stops = jnp.isin(chosen, jnp.array(stop_ids))
        goes_on = (chosen[:, :-1] == tried[:, 1:]) & ~stops[:, :-1]
        count = jnp.minimum(1 + goes_on.cumprod(1).sum(1), group.max_new_tokens)
        kept = offsets < count[:, None]
        group = group._replace(
            recent=_slices(jnp.hstack([group.recent, chosen]), count, group.recent.shape[1]),
            position=group.position + count,
            max_new_tokens=jnp.where((stops & kept).any(1), 0, group.max_new_tokens - count),
        )
        return step + 1, cache, group, written.at[step].set(jnp.where(kept, chosen, NO_TOKEN))

    nothing = jnp.full((BURST, len(group.pages), width), NO_TOKEN)
    _, cache, _, written = jax.lax.while_loop(
        unfinished, advance, (jnp.int32(0), cache, group, nothing)
    )
    return cache, jax.lax.with_sharding_constraint(written, replicated(spec.mesh))


def _with_draft(recent: Int[Array, "rows recall"], width: int) -> Int[Array, "rows width"]:
    """The last token, and then what followed the latest of the longest matches of the ending."""
    places = recent.shape[1] - _ENDING
    matching, length = jnp.array(True), jnp.array(0)
    for back in range(_ENDING):
        matching &= recent[:, _ENDING - 1 - back :][:, :places] == recent[:, -1 - back, None]
        length += matching
    after = (length * places + jnp.arange(places)).max(1) % places + _ENDING
    # A match near the end is a loop, which the draft goes round.
    period = recent.shape[1] - after[:, None]
    draft = jnp.take_along_axis(recent, after[:, None] + jnp.arange(width - 1) % period, axis=1)
    return jnp.maximum(jnp.hstack([recent[:, -1:], draft]), 0)


def _slices(rows: Array, starts: Array, size: int) -> Array:
    return jax.vmap(lambda row, start: jax.lax.dynamic_slice(row, (start,), (size,)))(rows, starts)


def _sample(
    mesh: Mesh, logits: Float[Array, "rows width vocab"], positions: Array, group: Decoding
) -> Int[Array, "rows width"]:
    """Samples with noise that depends on the seed and the position, and not on the group."""

    def noise(seed: Array, position: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), position)
        return jax.random.gumbel(key, logits.shape[2:])

    def split(x: Array) -> Array:
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P(None, None, "tensor")))

    def noisy() -> Array:
        drawn = split(jax.vmap(jax.vmap(noise, (None, 0)))(group.seed, positions))
        is_cut = (group.top_p < 1).any()
        kept = jax.lax.cond(is_cut, lambda: split(_nucleus(logits, group)), lambda: logits)
        return _argmax(split(kept) + group.temperature[:, None, None] * drawn)

    return jax.lax.cond((group.temperature > 0).any(), noisy, lambda: _argmax(logits))


def _nucleus(logits: Float[Array, "rows width vocab"], group: Decoding) -> Array:
    """Keeps the fewest likeliest tokens that hold `top_p`. It bisects, as sorting is far slower."""
    temperature, top_p = (x[:, None, None] for x in (group.temperature, group.top_p))
    shares = jax.nn.softmax(logits / jnp.where(temperature > 0, temperature, 1))
    ranks = shares.view(jnp.int32)  # Floats that are not negative are in the order of their bits.

    def raised(n: Array, least: Array) -> Array:
        tried = least | (1 << (29 - n))
        mass = jnp.where(ranks >= tried, shares, 0).sum(-1, keepdims=True)
        return jnp.where((mass >= top_p) & (mass > 0), tried, least)

    least = jax.lax.fori_loop(0, 30, raised, jnp.zeros_like(ranks[..., :1]))
    return jnp.where((ranks >= least) | (top_p >= 1), logits, -jnp.inf)


def _argmax(logits: Float[Array, "*batch vocab"]) -> Int[Array, " *batch"]:
    return jax.lax.platform_dependent(logits, cpu=_argmax_by_blocks, default=lambda x: x.argmax(-1))


def _argmax_by_blocks(logits: Array) -> Array:
    """A CPU vectorises `max` and not `argmax`. Other devices would gather the vocabulary for it."""
    blocks = logits.reshape(*logits.shape[:-1], -1, 128)
    best = blocks.max(-1).argmax(-1)
    inside = jnp.take_along_axis(blocks, best[..., None, None], axis=-2)[..., 0, :]
    return 128 * best + inside.argmax(-1)
