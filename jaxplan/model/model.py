"""A model: a decoder's weights on a mesh, and the tokenizer that goes with them."""

import copy
import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError
from jaxplan.core.turns import SITUATION_TOKENS
from jaxplan.model.copying import with_copying_heads
from jaxplan.model.decoder import (
    Compute,
    Decoder,
    DecoderConfig,
    Params,
    bind,
    initial_params,
    param_shapes,
)
from jaxplan.model.sharding import shardings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


@dataclasses.dataclass(frozen=True)
class Network:
    """All of a model but its weights. Compiled functions take it as a static argument."""

    config: DecoderConfig
    compute: Compute
    mesh: Mesh

    def __post_init__(self) -> None:
        if self.config.kv_heads % self.mesh.shape["tensor"]:
            raise InputError(
                f"mesh.tensor={self.mesh.shape['tensor']} doesn't divide the model's "
                f"{self.config.kv_heads} key-value heads. Choose a divisor."
            )

    def bind(self, params: Params) -> Decoder:
        return bind(self.config, self.compute, params)


@dataclasses.dataclass(frozen=True)
class Model:
    network: Network
    params: Params
    chat: ChatFormat

    @property
    def context(self) -> int:
        return self.network.config.context


def new_model(
    tokenizer: "PreTrainedTokenizerFast",
    *,
    compute: Compute,
    mesh: Mesh,
    seed: int,
    copying_heads: bool = False,
    **shape: Any,
) -> Model:
    """An untrained model, born sharded. `shape` holds the fields of `DecoderConfig`."""
    config = DecoderConfig(vocab_size=len(tokenizer), **shape)
    network = Network(config, compute, mesh)

    @functools.partial(jax.jit, out_shardings=shardings(param_shapes(config), mesh))
    def initialise(key: jax.Array) -> Params:
        params = initial_params(config, key)
        return with_copying_heads(config, params) if copying_heads else params

    return Model(network, initialise(jax.random.key(seed)), ChatFormat(tokenizer))


def first_replica(model: Model) -> Model:
    """The model on one slice of the `data` axis, for work that every slice would only repeat."""
    whole = model.network.mesh
    mesh = Mesh(whole.devices[:1], whole.axis_names, whole.axis_types)
    params = jax.device_put(model.params, shardings(model.params, mesh))
    return Model(dataclasses.replace(model.network, mesh=mesh), params, model.chat)


def with_situation_tokens(model: Model) -> Model:
    """Makes each situation marker one token, whose rows start as the mean of its old spelling's.

    They are not special tokens, because decoders and servers strip those.
    """
    spellings = {marker: model.chat.encode(marker) for marker in SITUATION_TOKENS}
    spellings = {marker: ids for marker, ids in spellings.items() if len(ids) > 1}
    if not spellings:
        return model
    tokenizer = copy.deepcopy(model.chat.tokenizer)
    tokenizer.add_tokens(list(spellings))
    old = model.network.config
    config = dataclasses.replace(old, vocab_size=max(old.vocab_size, len(tokenizer)))

    def grown(table: jax.Array) -> jax.Array:
        table = jnp.pad(table, ((0, config.padded_vocab_size - len(table)), (0, 0)))
        for marker, ids in spellings.items():
            start = table[jnp.array(ids)].mean(0)
            table = table.at[tokenizer.convert_tokens_to_ids(marker)].set(start)
        return table

    tables = {name: grown(model.params[name]) for name in {"embedding", "head"} & set(model.params)}
    params = model.params | tables
    params = jax.device_put(params, shardings(params, model.network.mesh))
    return Model(dataclasses.replace(model.network, config=config), params, ChatFormat(tokenizer))
