"""From a source and a user's options to a model on a mesh, ready to train."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, get_args

import jax

from jaxplan.core.errors import InputError, require_choice, require_number
from jaxplan.core.progress import warn_once
from jaxplan.model import devices
from jaxplan.model.architecture import PROJECTIONS, Adapter, Compute, DecoderConfig
from jaxplan.model.attention import Kernel
from jaxplan.model.lora import with_adapter, with_untrained_rows
from jaxplan.model.model import Model, ModelSpec, require_model
from jaxplan.model.sharding import AnyMesh, as_mesh, without_ambient_mesh
from jaxplan.model.sources import Source, read_model

# A rank, or a dictionary with `rank` and optionally `alpha` and `targets`.
Lora = int | Mapping[str, Any]


def model_spec(
    config: DecoderConfig,
    *,
    dtype: Any = "auto",
    mesh: AnyMesh = None,
    context: int | None = None,
    remat: Any = "none",
    attention: Any = "auto",
) -> ModelSpec:
    """Checks the options that say how to run a decoder, and settles those that are "auto"."""
    require_choice("dtype", dtype, ("auto", "float32", "bfloat16"))
    require_choice("remat", remat, ("none", "matmuls", "full"))
    require_choice("attention", attention, ("auto", *get_args(Kernel)))
    if context is not None:
        require_number("context", context, least=1)
    devices.start()
    compute = Compute(
        dtype=devices.default_dtype(config.width) if dtype == "auto" else dtype,
        attention=devices.default_attention() if attention == "auto" else attention,
        remat=remat,
        narrow_weights=jax.default_backend() != "cpu",
    )
    return ModelSpec(config, compute, as_mesh(mesh)).changed(context=context or config.context)


def source_spec(source: Source, **options: Any) -> ModelSpec:
    """The spec of a stored model, with the options of `model_spec`. It reads no weights."""
    spec = model_spec(source.config, **options)
    limit = (source.origin or {}).get("max_position_embeddings", math.inf)
    if (context := options.get("context") or 0) > limit:
        warn_once(
            f"model.context is {context}, and the model was made for {limit} tokens. "
            "It may write nonsense beyond those. Lower model.context to refuse them."
        )
    return spec


@without_ambient_mesh()
def load_source(
    source: Source, *, lora: Lora | None = None, seed: int = 0, **options: Any
) -> Model:
    """Reads a model that can be trained, with the options of `model_spec`."""
    spec = source_spec(source, **options)
    model = read_model(source, spec, frozen=bool(adapter_to_train(spec.config, lora)))
    return with_lora(model, lora, seed=seed)


@without_ambient_mesh()
def with_lora(model: Model, lora: Lora | None, *, seed: int = 0) -> Model:
    """The model under a new LoRA adapter, which is then all that trains.

    A model that has an adapter keeps that one. `seed` draws a new one's first weights.
    """
    require_model(model)
    require_number("seed", seed, least=0)
    adapter = adapter_to_train(model.spec.config, lora)
    if adapter and not model.spec.config.adapter:
        model = with_adapter(model, adapter, seed=seed)
    return with_untrained_rows(model)


def adapter_to_train(config: DecoderConfig, lora: Lora | None) -> Adapter | None:
    """The decoder's own adapter, or else the one that `lora` asks for."""
    own, wanted = config.adapter, None if lora is None else _new_adapter(lora)
    if own and wanted and wanted != dataclasses.replace(own, tokens=()):
        raise InputError(
            f"The model has an adapter of rank {own.rank} and alpha {own.alpha} on "
            f"{','.join(own.targets)}, and `lora` asks for another. Drop lora.rank to go on "
            "training it, or merge it with `jaxplan export` and start from that."
        )
    return own or wanted


def _new_adapter(lora: Lora) -> Adapter:
    given: Mapping[str, Any] = lora if isinstance(lora, Mapping) else {"rank": lora}
    for key in given:
        require_choice("A key of lora", key, ("rank", "alpha", "targets"))
    require_number("lora's rank", given.get("rank"), least=1)
    alpha, wanted = given.get("alpha") or 2.0 * given["rank"], given.get("targets", PROJECTIONS)
    require_number("lora's alpha", alpha, least=0.0)
    if isinstance(wanted, str) or not wanted:
        raise InputError(f'lora\'s targets must be a list, such as ["query"], not {wanted!r}.')
    for name in wanted:
        require_choice("A target of lora", name, PROJECTIONS)
    targets = tuple(name for name in PROJECTIONS if name in wanted)
    return Adapter(rank=given["rank"], alpha=alpha, targets=targets)
