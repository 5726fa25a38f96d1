"""From a config and a `--model` to a model, an engine or an endpoint."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxplan.core.errors import InputError
from jaxplan.core.protocols import LanguageModel
from jaxplan.data.batch import Layout
from jaxplan.generate.engine import Engine
from jaxplan.model.decoder import Compute
from jaxplan.model.devices import default_dtype, keep_compiled_programs, split_cpu
from jaxplan.model.model import Model, first_replica, new_model
from jaxplan.model.sharding import make_mesh
from jaxplan.model.storage import MODEL_FILE, load_model, weights_fingerprint
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.recipes.workdir import Workdir

TINY = "tiny"
_TINY = {"tied_head": False, "rope_theta": 1e5}
_TINY_CONTEXT = 4096


def model_folder(source: epath.PathLike) -> epath.Path:
    """The checkpoints that a source means: a finished workdir's last, or one folder of them."""
    workdir = Workdir(source)
    if (workdir.path / MODEL_FILE).exists():
        return workdir.path
    if not (workdir.path / "stages").exists() and not (workdir.path / "checkpoints").exists():
        raise InputError(
            f"There is no model at {source}. Give a workdir, or a folder in its `checkpoints`."
        )
    if not (name := workdir.description()["model"]):
        raise InputError(f"The workdir {source} trained no model. Give one that did.")
    if not workdir.finished(name):
        raise InputError(
            f"The run in {source} has not finished. Repeat its command, or give a folder in "
            "its `checkpoints` to use the weights so far."
        )
    return workdir.checkpoint(name)


def fingerprint(source: str) -> str:
    """Stands for a model in `config.json`, so that a run resumes only from the same weights."""
    return source if source == TINY else weights_fingerprint(model_folder(source))


def open_model(source: epath.PathLike, config: ConfigDict) -> Model:
    model = load_model(model_folder(source), **_placement(config))
    if config.model.context is None:
        return model
    shape = dataclasses.replace(model.network.config, context=config.model.context)
    return dataclasses.replace(model, network=dataclasses.replace(model.network, config=shape))


def starting_model(source: str, config: ConfigDict, texts: Iterable[str]) -> Model:
    """The model to train: a stored one, or a new tiny one with a tokenizer made from `texts`."""
    if source != TINY:
        return open_model(source, config)
    shape = _TINY | config.tiny.to_dict() | {"context": config.model.context or _TINY_CONTEXT}
    return new_model(train_tokenizer(texts), seed=config.seed, **_placement(config), **shape)


def engine(model: Model, config: ConfigDict) -> Engine:
    return Engine(first_replica(model), slots=config.eval.concurrency)


def mesh(config: ConfigDict) -> Mesh:
    if config.mesh.cpu_devices:
        split_cpu(config.mesh.cpu_devices)
    return make_mesh(data=config.mesh.data, fsdp=config.mesh.fsdp, tensor=config.mesh.tensor)


def endpoint(url: str, name: str | None) -> LanguageModel:
    from jaxplan.generate.endpoint import Endpoint  # The client takes a second to import.

    return Endpoint(url, name)


def teacher(config: ConfigDict) -> LanguageModel | None:
    return endpoint(config.teacher.url, config.teacher.model) if config.teacher.url else None


def layout(config: ConfigDict) -> Layout:
    return Layout(row_tokens=config.train.row_tokens, rows_per_device=config.train.rows_per_device)


def _placement(config: ConfigDict) -> dict[str, Any]:
    keep_compiled_programs()
    devices = mesh(config)  # First, because asking JAX for a device settles how many there are.
    dtype = default_dtype() if config.model.dtype == "auto" else config.model.dtype
    compute = Compute(dtype=dtype, remat=config.model.remat)
    return {"compute": compute, "mesh": devices}
