"""From what a `--model` names to a model or an engine."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from etils import epath
from jax.sharding import Mesh

from jaxplan.core.default_system import without_default_system
from jaxplan.core.errors import InputError
from jaxplan.inference.engine import Engine
from jaxplan.knowledge.manual import MANUAL_FILE
from jaxplan.model import devices, loading
from jaxplan.model.from_scratch import TINY_SHAPE, TINY_WORDS, tiny_config, tiny_model
from jaxplan.model.meshes import checked_mesh
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.replica import generation_spec
from jaxplan.model.sharding import AXES, MeshError, as_mesh
from jaxplan.model.sources import Source, open_source, read_model
from jaxplan.model.storage import MODEL_FILE, Checkpoint
from jaxplan.pipeline.config import TINY, Config
from jaxplan.pipeline.sections import LoraConfig, MeshConfig, ModelConfig, TinyConfig
from jaxplan.pipeline.workdir import Workdir


def source_at(location: epath.PathLike) -> Source:
    """What a `--model` means. A finished workdir stands for its last checkpoint."""
    workdir = Workdir(location)
    if not workdir.exists():
        return open_source(location)
    if not (name := workdir.description()["model"]):
        tools = " Its tools export with --tools." * (workdir.knowledge / MANUAL_FILE).exists()
        raise InputError(f"The workdir {location} trained no model. Give one that did.{tools}")
    if not workdir.finished(name):
        raise InputError(
            f"The run in {location} has not finished. Repeat its command, or give a folder in "
            "its `checkpoints` to use the weights so far."
        )
    return open_source(workdir.checkpoint(name))


def fingerprints(location: str | None, role: str = "model") -> dict[str, str]:
    """These stand for a model in `config.json`, so that a run resumes only with the same one."""
    if not location or location == TINY:
        return {role: location} if location else {}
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
    balancing: float | None = None,
    seed: int = 0,
) -> Model:
    """Loads a model from a Hub id, a Hugging Face or PEFT folder, a workdir or a checkpoint.

    `mesh` is any `jax.sharding.Mesh`, or sizes such as `{"data": 2, "fsdp": -1}`. By default the
    weights are split over all devices. `lora` adds an adapter, from its rank or from `rank`,
    `alpha`, `targets` and `bits`, and `seed` draws its first weights. `dtype`, `context`, `remat`,
    `attention` and `balancing` are as in a config's `model` section.
    """
    options: dict[str, Any] = {
        "dtype": dtype,
        "context": context,
        "remat": remat,
        "attention": attention,
        "balancing": balancing,
    }
    devices.start()  # Hosts join before any of them downloads.
    return loading.load_source(source_at(source), lora=lora, seed=seed, mesh=mesh, **options)


@dataclasses.dataclass(frozen=True)
class Loader:
    """Loads models as a config says. `slots` is how many episodes an engine serves at once."""

    model: ModelConfig
    mesh: MeshConfig
    lora: LoraConfig
    tiny: TinyConfig
    seed: int
    slots: int

    @classmethod
    def of(cls, config: Config) -> Self:
        slots = config.eval.concurrency
        return cls(config.model, config.mesh, config.lora, config.tiny, config.seed, slots)

    def start(self) -> None:
        """Starts JAX, which settles the hosts and the devices, and refuses a mesh that can't be.

        A stored model is held against the mesh once it is located.
        """
        sizes = self._options()["mesh"]
        try:
            as_mesh(sizes)
        except MeshError:
            if (source := self.model.source) and source != TINY:
                self.located(source)
        shape = self.tiny.model_dump(include=set(TINY_SHAPE))
        checked_mesh(sizes, tiny_config(TINY_WORDS, **shape) if self.model.source == TINY else None)

    def open(self, location: epath.PathLike) -> Model:
        """A model to read with, on the whole mesh."""
        return self._templated(read_model(*self.located(location), frozen=True))

    def open_engine(self, location: epath.PathLike) -> Engine:
        source, spec = self.located(location, only_generates=True)
        spec = generation_spec(spec, self.mesh.generation)
        return self.engine(self._templated(read_model(source, spec, frozen=True)))

    def engine(self, model: Model) -> Engine:
        return Engine(model, slots=self.slots, generation=self.mesh.generation)

    def check(self, location: epath.PathLike) -> None:
        """Refuses a model that can't be trained on this mesh, before its weights are fetched."""
        self.to_train(location).shapes()
        source_at(location).chat()

    def to_train(self, location: epath.PathLike) -> ModelSpec:
        """A stored model's shapes, with any adapter that it is to get."""
        _, spec = self.located(location)
        return dataclasses.replace(
            spec, config=loading.config_to_train(spec.config, self.lora.wanted)
        )

    def starting(
        self,
        location: epath.PathLike,
        texts: Iterable[str] = (),
        checkpoints: epath.Path | None = None,
        apart: Collection[str] = (),
    ) -> Model:
        """The model to train: a stored one, or a new tiny one with a tokenizer made from `texts`.

        A run that resumes keeps the tokenizer in its `checkpoints`, since a later release may make
        another of the same texts.
        """
        options: dict[str, Any] = self._options() | {"seed": self.seed}
        if location != TINY:
            return self._templated(load_model(location, lora=self.lora.wanted, **options))
        if checkpoints and (checkpoints / MODEL_FILE).exists():
            texts = Checkpoint(checkpoints).chat().tokenizer
        return tiny_model(texts, apart=apart, **self.tiny.model_dump(), **options)

    def _options(self) -> dict[str, Any]:
        devices.start(self.mesh.cpu_devices)
        return {"mesh": self.mesh.model_dump(include=set(AXES))} | self.model.model_dump(
            exclude={"source", "default_system"}
        )

    def _templated(self, model: Model) -> Model:
        if self.model.default_system:
            return model
        return dataclasses.replace(model, chat=without_default_system(model.chat))

    def located(self, location: epath.PathLike, **more: Any) -> tuple[Source, ModelSpec]:
        """A stored model and its shapes, with no weight read."""
        options, source = self._options(), source_at(location)
        return source, loading.source_spec(source, **options, **more)
