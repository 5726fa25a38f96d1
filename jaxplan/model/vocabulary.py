"""Adds the situation tokens to a model's vocabulary, and gives an adapter rows for tokens."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from tokenizers import AddedToken

from jaxplan.core.chat import ChatFormat
from jaxplan.core.turns import MARKERS, SITUATION_TOKENS
from jaxplan.model.architecture import Adapter, DecoderConfig
from jaxplan.model.decoder import Params
from jaxplan.model.model import Model, require_model
from jaxplan.model.sharding import replicated, without_ambient_mesh

# For each token, the old tokens whose mean row it starts from.
Spellings = Mapping[int, Sequence[int]]


def situation_ids(chat: ChatFormat) -> list[int]:
    """The ids of those markers that are tokens already."""
    added = chat.tokenizer.get_added_vocab()
    return [added[marker] for marker in MARKERS if marker in added]


@without_ambient_mesh()
def with_situation_tokens(
    model: Model, wanted: Sequence[str] = SITUATION_TOKENS, *, special: bool = False
) -> Model:
    """Makes each situation marker one token, whose rows start as the mean of its old spelling's.

    By default they are not `special` tokens, because decoders and servers strip those.
    """
    require_model(model)
    tokenizer = model.chat.tokenizer
    markers = [marker for marker in wanted if marker not in tokenizer.get_added_vocab()]
    if not markers:
        return model
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens(
        [AddedToken(marker, normalized=False, special=special) for marker in markers]
    )
    spellings = {tokenizer.convert_tokens_to_ids(m): model.chat.encode(m) for m in markers}
    spec = model.spec.changed(vocab_size=max(model.spec.config.vocab_size, len(tokenizer)))
    params = with_room(model.params, spec.config)
    chat = ChatFormat(tokenizer, model.chat.stop_ids)
    model = dataclasses.replace(model, spec=spec, params=params, chat=chat)
    return (with_own_rows if spec.config.adapter else _with_rows)(model, spellings)


def with_room(params: Params, config: DecoderConfig) -> Params:
    """Pads the tables to the config's vocabulary. They are copied only if they must grow."""
    params = dict(params)
    for name in config.tables:
        if extra := config.padded_vocab_size - len(params[name]):
            grow = jax.jit(jnp.pad, static_argnums=1, out_shardings=params[name].sharding)
            params[name] = grow(params[name], ((0, extra), (0, 0)))
    return params


def with_own_rows(model: Model, spellings: Spellings) -> Model:
    """Gives the model's adapter rows for more tokens. The base stays as it is."""
    config, params = model.spec.config, dict(model.params)
    if not spellings or not config.adapter:
        return model

    def extended(table: jax.Array, *earlier: jax.Array) -> jax.Array:
        return jnp.concatenate([*earlier, _mean_rows(table, spellings)])

    for name in config.tables:
        earlier = [params[f"{name}_rows"]] if config.adapter.tokens else []
        extend = jax.jit(extended, out_shardings=replicated(model.spec.mesh))
        params[f"{name}_rows"] = extend(params[name], *earlier)
    adapter = dataclasses.replace(config.adapter, tokens=(*config.adapter.tokens, *spellings))
    return dataclasses.replace(model, spec=model.spec.changed(adapter=adapter), params=params)


def with_adapter_rows(model: Model, adapter: Adapter) -> Model:
    """Replaces the model's own rows with the base's, for just the tokens that `adapter` has."""
    spec = model.spec.changed(adapter=dataclasses.replace(adapter, tokens=()))
    params = {name: part for name, part in model.params.items() if not name.endswith("_rows")}
    bare = dataclasses.replace(model, spec=spec, params=params)
    return with_own_rows(bare, {token: [token] for token in adapter.tokens})


def _with_rows(model: Model, spellings: Spellings) -> Model:
    def rewritten(table: jax.Array) -> jax.Array:
        rows = _mean_rows(table, spellings).astype(table.dtype)
        return table.at[jnp.array(list(spellings))].set(rows)

    params = dict(model.params)
    for name in model.spec.config.tables:
        params[name] = jax.jit(rewritten, out_shardings=params[name].sharding)(params[name])
    return dataclasses.replace(model, params=params, base=None)


def _mean_rows(table: jax.Array, spellings: Spellings) -> jax.Array:
    return jnp.stack([table[jnp.array(ids)].mean(0, jnp.float32) for ids in spellings.values()])
