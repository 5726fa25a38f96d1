"""From a config and a `--model` to a model or an engine."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxplan.core.errors import InputError
from jaxplan.data.batch import PackingConfig
from jaxplan.inference.engine import Engine
from jaxplan.model import devices, loading
from jaxplan.model.architecture import Adapter, DecoderConfig
from jaxplan.model.from_scratch import tiny_model
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.replica import generation_spec
from jaxplan.model.sharding import make_mesh
from jaxplan.model.sources import Source, open_source, read_model
from jaxplan.model.storage import MODEL_FILE, Checkpoint
from jaxplan.pipeline.workdir import Workdir

TINY = "tiny"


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
    options: dict[str, Any] = {
        "dtype": dtype,
        "context": context,
        "remat": remat,
        "attention": attention,
    }
    devices.start()  # Hosts join before any of them downloads.
    return loading.load_source(source_at(source), lora=lora, seed=seed, mesh=mesh, **options)


def open_model(location: epath.PathLike, config: ConfigDict) -> Model:
    """A model to read with, on the whole mesh."""
    return read_model(*_located(location, config), frozen=True)


def open_engine(location: epath.PathLike, config: ConfigDict) -> Engine:
    source, spec = _located(location, config)
    return engine(read_model(source, generation_spec(spec), frozen=True), config)


def check_model(location: epath.PathLike, config: ConfigDict) -> None:
    """Refuses a model that can't be trained on this mesh, before its weights are fetched."""
    source, spec = _located(location, config)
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
    options = _options(config)
    if location != TINY:
        return load_model(location, lora=_lora(config), seed=config.seed, **options)
    if checkpoints and (checkpoints / MODEL_FILE).exists():
        texts = Checkpoint(checkpoints).chat().tokenizer
    return tiny_model(texts, apart=apart, seed=config.seed, **config.tiny, **options)


def trainable(model: Model, config: ConfigDict) -> Model:
    """Adds the adapter that the config asks for. A model that has one goes on training that."""
    return loading.with_lora(model, _lora(config), seed=config.seed)


def adapter_to_train(decoder: DecoderConfig, config: ConfigDict) -> Adapter | None:
    return loading.adapter_to_train(decoder, _lora(config))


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


def _located(location: epath.PathLike, config: ConfigDict) -> tuple[Source, ModelSpec]:
    options, source = _options(config), source_at(location)
    return source, loading.source_spec(source, **options)
