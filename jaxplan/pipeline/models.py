"""From a config and a `--model` to a model or an engine."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, get_args

import jax
from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxplan.core.errors import InputError, require_choice, require_number
from jaxplan.core.progress import warn_once
from jaxplan.data.batch import PackingConfig
from jaxplan.inference.engine import Engine
from jaxplan.model import devices
from jaxplan.model.architecture import PROJECTIONS, Adapter, Compute, DecoderConfig
from jaxplan.model.attention import Kernel
from jaxplan.model.lora import with_adapter, with_untrained_rows
from jaxplan.model.model import Model, ModelSpec, new_model
from jaxplan.model.replica import generation_spec
from jaxplan.model.sharding import as_mesh, make_mesh
from jaxplan.model.sources import Source, open_source, read_model
from jaxplan.model.storage import MODEL_FILE, Checkpoint
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.pipeline.workdir import Workdir

TINY = "tiny"
_TINY = {"tied_head": False, "rope_theta": 1e5}
_TINY_CONTEXT = 4096


def source_at(location: epath.PathLike) -> Source:
    """What a `--model` means. A finished workdir stands for its last checkpoint."""
    workdir = Workdir(location)
    if not workdir.exists():
        return open_source(location)
    if not (name := workdir.description()["model"]):
        tools = " Its tools export with --tools." if workdir.searches.exists() else ""
        raise InputError(f"The workdir {location} trained no model. Give one that did.{tools}")
    if not workdir.finished(name):
        raise InputError(
            f"The run in {location} has not finished. Repeat its command, or give a folder in "
            "its `checkpoints` to use the weights so far."
        )
    return open_source(workdir.checkpoint(name))


def fingerprints(location: str, role: str = "model") -> dict[str, str]:
    """These stand for a model in `config.json`, so that a run resumes only with the same one."""
    if location == TINY:
        return {role: location}
    source = source_at(location)
    chat = {f"{role}_{part}": value for part, value in source.chat_fingerprints().items()}
    return {role: source.reference.fingerprint} | chat


def load_model(
    source: epath.PathLike,
    *,
    dtype: str = "auto",
    mesh: Mesh | Mapping[str, int] | None = None,
    lora: int | Mapping[str, Any] | None = None,
    context: int | None = None,
    remat: str = "none",
    attention: str = "auto",
    seed: int = 0,
) -> Model:
    """Loads a model from a Hub id, a Hugging Face folder, a workdir or one of its checkpoints.

    `mesh` is any `jax.sharding.Mesh`, or sizes such as `{"data": 2, "fsdp": -1}`. By default the
    weights are split over all devices. `lora` adds an adapter, from its rank or from `rank`,
    `alpha` and `targets`, and `seed` draws its first weights. `dtype`, `context`, `remat` and
    `attention` are as in a config's `model` section.
    """
    wanted = _new_adapter(lora)
    how: dict[str, Any] = {"dtype": dtype, "remat": remat, "attention": attention}
    found, spec = _located(source, mesh=mesh, context=context, **how)
    model = read_model(found, spec, frozen=bool(_adapter_to_train(spec.config, wanted)))
    return _trainable(model, wanted, seed)


def open_model(location: epath.PathLike, config: ConfigDict) -> Model:
    """A model to read with, on the whole mesh."""
    return read_model(*_located(location, **_options(config)), frozen=True)


def open_engine(location: epath.PathLike, config: ConfigDict) -> Engine:
    source, spec = _located(location, **_options(config))
    return engine(read_model(source, generation_spec(spec), frozen=True), config)


def check_model(location: epath.PathLike, config: ConfigDict) -> None:
    """Refuses a model that can't be trained on this mesh, before its weights are fetched."""
    source, spec = _located(location, **_options(config))
    spec.changed(adapter=adapter_to_train(spec.config, config)).shapes()
    source.chat()


def starting_model(
    location: epath.PathLike,
    config: ConfigDict,
    texts: Iterable[str] = (),
    checkpoints: epath.Path | None = None,
    apart: Collection[str] = (),
) -> Model:
    """The model to train: a stored one, or a new tiny one with a tokenizer made from `texts`.

    A run that resumes keeps the tokenizer in its `checkpoints`. Another release may make another.
    """
    if location != TINY:
        return load_model(location, lora=_lora(config), seed=config.seed, **_options(config))
    on, how = mesh(config), config.model
    compute = _compute(config.tiny.width, how.dtype, how.remat, how.attention)
    if checkpoints and (checkpoints / MODEL_FILE).exists():
        tokenizer = Checkpoint(checkpoints).chat().tokenizer
    else:
        tokenizer = train_tokenizer(texts, config.tiny.words, apart=apart)
    return new_model(tokenizer, seed=config.seed, mesh=on, compute=compute, **tiny_shape(config))


def trainable(model: Model, config: ConfigDict) -> Model:
    """Adds the adapter that the config asks for. A model that has one goes on training that."""
    return _trainable(model, _new_adapter(_lora(config)), config.seed)


def tiny_shape(config: ConfigDict) -> dict[str, Any]:
    shape = {key: value for key, value in config.tiny.items() if key != "words"}
    return _TINY | shape | {"context": config.model.context or _TINY_CONTEXT}


def adapter_to_train(decoder: DecoderConfig, config: ConfigDict) -> Adapter | None:
    return _adapter_to_train(decoder, _new_adapter(_lora(config)))


def engine(model: Model, config: ConfigDict) -> Engine:
    return Engine(model, slots=config.eval.concurrency)


def mesh(config: ConfigDict) -> Mesh:
    """The first call starts JAX, which settles the hosts and the devices."""
    devices.start(config.mesh.cpu_devices)
    return make_mesh(data=config.mesh.data, fsdp=config.mesh.fsdp, tensor=config.mesh.tensor)


def packing(config: ConfigDict) -> PackingConfig:
    return PackingConfig(
        row_tokens=config.train.row_tokens, rows_per_device=config.train.rows_per_device
    )


def _options(config: ConfigDict) -> dict[str, Any]:
    keys = ("dtype", "context", "remat", "attention")
    return {"mesh": mesh(config)} | {key: config.model[key] for key in keys}


def _lora(config: ConfigDict) -> dict[str, Any] | None:
    return config.lora.to_dict() if config.lora.rank else None


def _located(
    location: epath.PathLike,
    *,
    mesh: Mesh | Mapping[str, int] | None,
    context: int | None,
    **how: str,
) -> tuple[Source, ModelSpec]:
    if context is not None:
        require_number("context", context, least=1)
    devices.start()
    on, source = as_mesh(mesh), source_at(location)
    spec = ModelSpec(source.config, _compute(source.config.width, **how), on)
    limit = (source.origin or {}).get("max_position_embeddings", math.inf)
    if (context or 0) > limit:
        warn_once(
            f"model.context is {context}, and the model was made for {limit} tokens. "
            "It may write nonsense beyond those. Lower model.context to refuse them."
        )
    return source, spec.changed(context=context or source.config.context)


def _trainable(model: Model, wanted: Adapter | None, seed: int) -> Model:
    adapter = _adapter_to_train(model.spec.config, wanted)
    if adapter and not model.spec.config.adapter:
        model = with_adapter(model, adapter, seed=seed)
    return with_untrained_rows(model)


def _adapter_to_train(decoder: DecoderConfig, wanted: Adapter | None) -> Adapter | None:
    if (own := decoder.adapter) and wanted and wanted != dataclasses.replace(own, tokens=()):
        raise InputError(
            f"The model has an adapter of rank {own.rank} and alpha {own.alpha} on "
            f"{','.join(own.targets)}, and `lora` asks for another. Drop lora.rank to go on "
            "training it, or merge it with `jaxplan export` and start from that."
        )
    return own or wanted


def _new_adapter(lora: int | Mapping[str, Any] | None) -> Adapter | None:
    if lora is None:
        return None
    given = lora if isinstance(lora, Mapping) else {"rank": lora}
    for key in given:
        require_choice("A key of lora", key, ("rank", "alpha", "targets"))
    rank, wanted = given.get("rank"), given.get("targets", PROJECTIONS)
    require_number("lora's rank", rank, least=1)
    for name in wanted:
        require_choice("A target of lora", name, PROJECTIONS)
    targets = tuple(name for name in PROJECTIONS if name in wanted)
    return Adapter(
        rank=given["rank"], alpha=given.get("alpha") or 2.0 * given["rank"], targets=targets
    )


def _compute(width: int, dtype: Any, remat: Any, attention: Any) -> Compute:
    require_choice("dtype", dtype, ("auto", "float32", "bfloat16"))
    require_choice("remat", remat, ("none", "matmuls", "full"))
    require_choice("attention", attention, ("auto", *get_args(Kernel)))
    return Compute(
        dtype=devices.default_dtype(width) if dtype == "auto" else dtype,
        attention=devices.default_attention() if attention == "auto" else attention,
        remat=remat,
        narrow_weights=jax.default_backend() != "cpu",
    )
