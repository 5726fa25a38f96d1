"""From a config and a `--model` to a model or an engine."""

import dataclasses
import math
from collections.abc import Collection, Iterable
from typing import Any

import jax
from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxplan.core.errors import InputError
from jaxplan.core.progress import warn_once
from jaxplan.data.batch import Layout
from jaxplan.generate.engine import Engine
from jaxplan.model import devices
from jaxplan.model.architecture import PROJECTIONS, Adapter, Compute, DecoderConfig
from jaxplan.model.lora import with_adapter, with_untrained_rows
from jaxplan.model.model import Model, Network, new_model
from jaxplan.model.replica import generation_network
from jaxplan.model.sharding import make_mesh
from jaxplan.model.sources import Source, load_model, open_source
from jaxplan.model.storage import MODEL_FILE, Checkpoint
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.recipes.workdir import Workdir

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


def open_model(location: epath.PathLike, config: ConfigDict) -> Model:
    """A model to read with, on the whole mesh."""
    source, network = _located(location, config)
    return load_model(source, network, frozen=True)


def open_engine(location: epath.PathLike, config: ConfigDict) -> Engine:
    source, network = _located(location, config)
    return engine(load_model(source, generation_network(network), frozen=True), config)


def check_model(location: epath.PathLike, config: ConfigDict) -> None:
    """Refuses a model that can't be trained on this mesh, before its weights are fetched."""
    source, network = _located(location, config)
    network.changed(adapter=adapter_to_train(network.config, config)).shapes()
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
    if location == TINY:
        placement: dict[str, Any] = {
            "mesh": mesh(config),
            "compute": _compute(config, config.tiny.width),
        }
        if checkpoints and (checkpoints / MODEL_FILE).exists():
            tokenizer = Checkpoint(checkpoints).chat().tokenizer
        else:
            tokenizer = train_tokenizer(texts, config.tiny.words, apart=apart)
        return new_model(tokenizer, seed=config.seed, **placement, **tiny_shape(config))
    source, network = _located(location, config)
    frozen = bool(adapter_to_train(network.config, config))
    return trainable(load_model(source, network, frozen=frozen), config)


def trainable(model: Model, config: ConfigDict) -> Model:
    """Adds the adapter that the config asks for. A model that has one goes on training that."""
    wanted = adapter_to_train(model.network.config, config)
    if wanted and not model.network.config.adapter:
        model = with_adapter(model, wanted, seed=config.seed)
    return with_untrained_rows(model)


def tiny_shape(config: ConfigDict) -> dict[str, Any]:
    shape = {key: value for key, value in config.tiny.items() if key != "words"}
    return _TINY | shape | {"context": config.model.context or _TINY_CONTEXT}


def adapter_to_train(decoder: DecoderConfig, config: ConfigDict) -> Adapter | None:
    own, wanted = decoder.adapter, _new_adapter(config)
    if own and wanted and wanted != dataclasses.replace(own, tokens=()):
        raise InputError(
            f"The model has an adapter of rank {own.rank} and alpha {own.alpha} on "
            f"{','.join(own.targets)}, and `lora` asks for another. Drop lora.rank to go on "
            "training it, or merge it with `jaxplan export` and start from that."
        )
    return own or wanted


def engine(model: Model, config: ConfigDict) -> Engine:
    return Engine(model, slots=config.eval.concurrency)


def mesh(config: ConfigDict) -> Mesh:
    """The first call starts JAX, which settles the hosts and the devices."""
    devices.start(config.mesh.cpu_devices)
    return make_mesh(data=config.mesh.data, fsdp=config.mesh.fsdp, tensor=config.mesh.tensor)


def layout(config: ConfigDict) -> Layout:
    return Layout(row_tokens=config.train.row_tokens, rows_per_device=config.train.rows_per_device)


def _located(location: epath.PathLike, config: ConfigDict) -> tuple[Source, Network]:
    on, source = mesh(config), source_at(location)
    network = Network(source.config, _compute(config, source.config.width), on)
    limit = (source.origin or {}).get("max_position_embeddings", math.inf)
    if (config.model.context or 0) > limit:
        warn_once(
            f"model.context is {config.model.context}, and the model was made for {limit} tokens. "
            "It may write nonsense beyond those. Lower model.context to refuse them."
        )
    return source, network.changed(context=config.model.context or source.config.context)


def _new_adapter(config: ConfigDict) -> Adapter | None:
    if not (rank := config.lora.rank):
        return None
    targets = tuple(name for name in PROJECTIONS if name in config.lora.targets)
    return Adapter(rank=rank, alpha=config.lora.alpha or 2.0 * rank, targets=targets)


def _compute(config: ConfigDict, width: int) -> Compute:
    dtype, attention = config.model.dtype, config.model.attention
    return Compute(
        dtype=devices.default_dtype(width) if dtype == "auto" else dtype,
        attention=devices.default_attention() if attention == "auto" else attention,
        remat=config.model.remat,
        narrow_weights=jax.default_backend() != "cpu",
    )
