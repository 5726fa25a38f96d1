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
from jaxplan.model.attention import Kernel, has_triton
from jaxplan.model.huggingface.config import short_context, text_config
from jaxplan.model.lora import quantised_params, with_adapter, with_untrained_rows
from jaxplan.model.meshes import checked_mesh
from jaxplan.model.model import Model, ModelSpec, require_model
from jaxplan.model.sharding import AnyMesh, without_ambient_mesh
from jaxplan.model.sources import Source, read_model

# A rank, or a dictionary with `rank` and optionally `alpha`, `targets` and `bits`.
Lora = int | Mapping[str, Any]


def model_spec(
    config: DecoderConfig,
    *,
    dtype: Any = "auto",
    mesh: AnyMesh = None,
    context: int | None = None,
    remat: Any = "none",
    attention: Any = "auto",
    balancing: float | None = None,
    only_generates: bool = False,
) -> ModelSpec:
    """Checks the options that say how to run a decoder, and settles those that are "auto".

    A model that `only_generates` will take another mesh, so this one need not divide its weights.
    """
    require_choice("dtype", dtype, ("auto", "float32", "bfloat16"))
    require_choice("remat", remat, ("none", "matmuls", "full"))
    require_choice("attention", attention, ("auto", *get_args(Kernel)))
    if attention == "triton" and not has_triton():
        raise InputError("model.attention=triton needs jax-triton. Install the extra `cuda`.")
    if context is not None:
        require_number("context", context, least=1)
    if balancing is not None:
        require_number("balancing", balancing, least=0.0)
        if balancing and not config.experts:
            raise InputError(
                "model.balancing is for a mixture of experts, and this is none. Drop it."
            )
        config = dataclasses.replace(config, balancing=balancing)
    devices.start()
    compute = Compute(
        dtype=devices.default_dtype(config.width) if dtype == "auto" else dtype,
        attention=devices.default_attention() if attention == "auto" else attention,
        remat=remat,
        narrow_weights=jax.default_backend() != "cpu",
    )
    config = dataclasses.replace(config, context=context or config.context)
    return ModelSpec(config, compute, checked_mesh(mesh, config, holds_weights=not only_generates))


def source_spec(source: Source, **options: Any) -> ModelSpec:
    """The spec of a stored model, with the options of `model_spec`. It reads no weights."""
    spec = model_spec(source.config, **options)
    limit = (text_config(source.origin) if source.origin else {}).get(
        "max_position_embeddings", math.inf
    )
    if (context := options.get("context") or 0) > limit:
        warn_once(
            f"model.context is {context}, and the model was made for {limit} tokens. "
            "It may write nonsense beyond those. Lower model.context to refuse them."
        )
    if 0 < (short := short_context(spec.config)) < spec.config.context:
        warn_once(
            f"model.context is above {short}, so every text gets LongRoPE's long factors. "
            "`transformers` gives a shorter text the short ones, and scores it a little otherwise."
        )
    return spec


@without_ambient_mesh()
def load_source(
    source: Source, *, lora: Lora | None = None, seed: int = 0, **options: Any
) -> Model:
    """Reads a model that can be trained, with the options of `model_spec`."""
    spec = source_spec(source, **options)
    wanted = config_to_train(spec.config, lora)
    model = read_model(source, spec.changed(bits=wanted.bits), frozen=bool(wanted.adapter))
    return with_lora(model, lora, seed=seed)


@without_ambient_mesh()
def with_lora(model: Model, lora: Lora | None, *, seed: int = 0) -> Model:
    """The model under a new LoRA adapter, which is then all that trains.

    A model that has an adapter keeps that one. `seed` draws a new one's first weights.
    """
    require_model(model)
    require_number("seed", seed, least=0)
    wanted = config_to_train(model.spec.config, lora)
    if wanted.bits != model.spec.config.bits:
        spec = model.spec.changed(bits=wanted.bits)
        model = dataclasses.replace(model, spec=spec, params=quantised_params(spec, model.params))
    if wanted.adapter and not model.spec.config.adapter:
        model = with_adapter(model, wanted.adapter, seed=seed)
    return with_untrained_rows(model)


def config_to_train(config: DecoderConfig, lora: Lora | None) -> DecoderConfig:
    """The decoder with its own adapter, or else the one that `lora` asks for, and on those bits."""
    if lora is None:
        return config
    given: Mapping[str, Any] = lora if isinstance(lora, Mapping) else {"rank": lora}
    own, is_only_bits = config.adapter, given.keys() == {"bits"}
    if is_only_bits and not own:
        raise InputError("lora.bits quantises the base of an adapter. Set lora.rank, or drop it.")
    wanted = own if own and is_only_bits else _new_adapter(given)
    names = {name for name, _ in config.matrices()}
    if not names & set(wanted.targets):
        raise InputError(
            f"The model has none of lora's targets, {','.join(wanted.targets)}, outside its "
            "experts, which an adapter leaves as they are. Add others, such as query."
        )
    if own and _essence(wanted, names) != _essence(own, names):
        raise InputError(
            f"The model has an adapter of rank {own.rank} and alpha {own.alpha} on "
            f"{','.join(own.targets)}, and `lora` asks for another. Drop lora.rank to go on "
            "training it, or merge it with `jaxplan export` and start from that."
        )
    if (bits := given.get("bits") or config.bits) not in (0, 4, 8):
        raise InputError(f"lora's bits must be 8 or 4, not {bits!r}.")
    if config.bits not in (0, bits):
        raise InputError(f"The model's adapter was trained on {config.bits} bits. Drop lora.bits.")
    if bits == 4 and any(matrix.inputs % 2 for _, matrix in config.matrices()):
        raise InputError("4 bits need matrices with an even number of inputs. Set lora.bits=8.")
    return dataclasses.replace(config, adapter=own or wanted, bits=bits)


def _essence(adapter: Adapter, names: set[str]) -> tuple[Any, ...]:
    return adapter.rank, adapter.alpha, names & set(adapter.targets)


def _new_adapter(given: Mapping[str, Any]) -> Adapter:
    for key in given:
        require_choice("A key of lora", key, ("rank", "alpha", "targets", "bits"))
    require_number("lora's rank", given.get("rank"), least=1)
    alpha, wanted = given.get("alpha") or 2.0 * given["rank"], given.get("targets", PROJECTIONS)
    require_number("lora's alpha", alpha, least=0.0)
    if isinstance(wanted, str) or not wanted:
        raise InputError(f'lora\'s targets must be a list, such as ["query"], not {wanted!r}.')
    for name in wanted:
        require_choice("A target of lora", name, PROJECTIONS)
    targets = tuple(name for name in PROJECTIONS if name in wanted)
    return Adapter(rank=given["rank"], alpha=alpha, targets=targets)
