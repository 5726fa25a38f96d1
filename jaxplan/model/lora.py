"""LoRA adapters. Each is a `Model` of its own, which shares the arrays of its base."""

import dataclasses
import re

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxplan.core.progress import logger
from jaxplan.model.architecture import Adapter
from jaxplan.model.decoder import Params, initial_params
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.quantising import quantised
from jaxplan.model.untrained import untrained_tokens
from jaxplan.model.vocabulary import situation_ids, with_own_rows

_ADAPTERS_OWN = re.compile(r"lora_[ab]|\w+_rows")


def split(spec: ModelSpec, params: Params) -> tuple[Params, Params]:
    """The parameters that train, and those that are frozen. Without an adapter, all train."""
    if not spec.config.adapter:
        return params, {}
    flat = flatten_dict(params)
    own = {path: leaf for path, leaf in flat.items() if _ADAPTERS_OWN.fullmatch(path[-1])}
    return unflatten_dict(own), unflatten_dict({p: x for p, x in flat.items() if p not in own})


def join(trained: Params, frozen: Params) -> Params:
    return unflatten_dict(flatten_dict(frozen) | flatten_dict(trained))


def with_adapter(base: Model, adapter: Adapter, *, seed: int) -> Model:
    """The base under a new adapter, which changes nothing until it is trained."""
    spec = base.spec.changed(adapter=adapter)
    own, frozen = split(spec, spec.shapes())

    def initialise(seed: int) -> Params:
        return split(spec, initial_params(spec.config, jax.random.key(seed)))[0]

    params = join(
        jax.jit(initialise, out_shardings=spec.shardings(own))(seed),
        jax.tree.map(lambda leaf, shape: leaf.astype(shape.dtype), base.params, frozen),
    )
    adapted = dataclasses.replace(base, spec=spec, params=params)
    return with_own_rows(adapted, {token: [token] for token in situation_ids(base.chat)})


def with_untrained_rows(model: Model) -> Model:
    """Lets the model's adapter learn the template's tokens that its base never did."""
    if not (adapter := model.spec.config.adapter):
        return model
    if tokens := [token for token in untrained_tokens(model) if token not in adapter.tokens]:
        names = " ".join(model.chat.decode([token]) for token in tokens)
        logger.info(f"  the adapter also trains the tokens that its base never did: {names!r}")
    return with_own_rows(model, {token: [token] for token in tokens})


def quantised_params(spec: ModelSpec, params: Params) -> Params:
    """Whole parameters, as a frozen base of the spec's bits."""
    flat, shapes = flatten_dict(params), flatten_dict(spec.shapes(frozen=True))
    for path in [path for path in flat if path[-1] == "kernel"]:
        flat[path], flat[*path[:-1], "scales"] = quantised(flat[path], spec.config.bits)
    return unflatten_dict(
        {path: jax.device_put(flat[path].astype(s.dtype), s.sharding) for path, s in shapes.items()}
    )
