"""LoRA adapters. Each is a `Model` of its own, which shares the arrays of its base."""

import dataclasses
import re

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxplan.core.progress import logger
from jaxplan.model.architecture import Adapter
from jaxplan.model.decoder import Params, initial_params
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import shardings
from jaxplan.model.untrained import untrained_tokens
from jaxplan.model.vocabulary import situation_ids, with_own_rows

_ADAPTERS_OWN = re.compile(r"lora_[ab]|(embedding|head)_rows")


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
        jax.jit(initialise, out_shardings=shardings(own, spec.mesh))(seed),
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


def merged(model: Model) -> Model:
    """A model with no adapter that computes the same. Each sum is taken in float32."""
    config, mesh = model.spec.config, model.spec.mesh
    if not (adapter := config.adapter):
        return model
    own, frozen = map(flatten_dict, split(model.spec, model.params))

    def add_product(kernel: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        return kernel + adapter.scale * jnp.matmul(a, b, precision="highest")

    def set_rows(table: jax.Array, rows: jax.Array) -> jax.Array:
        return table.astype(rows.dtype).at[jnp.array(adapter.tokens)].set(rows)

    placement = flatten_dict(shardings(unflatten_dict(frozen), mesh))
    for target in adapter.targets:
        kernel, a, b = (("layers", target, name) for name in ("kernel", "lora_a", "lora_b"))
        add = jax.jit(add_product, out_shardings=placement[kernel])
        frozen[kernel] = add(frozen[kernel], own[a], own[b])
    for table in config.tables if adapter.tokens else ():
        put = jax.jit(set_rows, out_shardings=placement[table,])
        frozen[table,] = put(frozen[table,], own[f"{table}_rows",])
    spec = model.spec.changed(adapter=None)
    return dataclasses.replace(model, spec=spec, params=unflatten_dict(frozen), base=None)
