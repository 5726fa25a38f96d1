"""Takes a recipe through all its stages on a few tasks and steps, and keeps no result of it."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import jax

from jaxplan.core import files, hosts
from jaxplan.core.checks import check_all
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.model import devices
from jaxplan.model.hardware import memory_of
from jaxplan.model.saving import save_model
from jaxplan.model.sharding import AXES
from jaxplan.model.stand_in import stand_in_for
from jaxplan.pipeline.config import TINY, RecipeConfig
from jaxplan.pipeline.models import Loader, source_at
from jaxplan.pipeline.recipe import Recipe
from jaxplan.pipeline.registry import Registry
from jaxplan.pipeline.sections import StageTrainConfig
from jaxplan.pipeline.workdir import REHEARSAL, Workdir
from jaxplan.train import memory
from jaxplan.train.settings import TrainConfig

_NOTE_FILE = "README.txt"
_NOTE = b"A rehearsal left this. Nothing here is a result, and the next rehearsal replaces it.\n"
# What a teacher wrote and an agent said is worth reading. The rest could pass for a result.
_KEPT = ("data", "episodes", "knowledge", "replies")
_STAGE_LIMITS = {"steps": 2, "batch_size": 2}
_LARGEST_ON_A_CPU = 3e8
_MESH_FOR_ANY_DEVICES = {f"mesh.{axis}": 1 for axis in AXES} | {"mesh.fsdp": -1}


def rehearse(
    registry: Registry, config: RecipeConfig, workdir: Workdir, data_dir: str | None
) -> Recipe:
    """Returns the full run's recipe, which may then run in the same workdir."""
    devices.start(config.mesh.cpu_devices)
    with contextlib.ExitStack() as stack:
        small = shrunken(config)
        if jax.default_backend() == "cpu" and config.model.source != TINY:
            small = small.changed(_MESH_FOR_ANY_DEVICES)
        own = Workdir(workdir.path / REHEARSAL / "run")
        with contextlib.suppress(InputError):  # The recipe lists that error with any others.
            small = stack.enter_context(_on_a_model_that_fits(small))
        recipe = registry.make_recipe(small, own, data_dir)
        recipe.is_rehearsal = True
        check_all(workdir.check, lambda: hosts.on_lead(lambda: _clear(own)), small.check)
        try:
            recipe.run()
        finally:
            if hosts.current().index == 0:
                _keep_no_result(own)
    return registry.make_recipe(config, workdir, data_dir)


def shrunken(config: RecipeConfig) -> RecipeConfig:
    """The config under its `rehearsal` values, of which numbers are upper limits."""
    wanted: dict[str, Any] = {
        f"{name}.{key}": limit
        for name, section in config
        for key, limit in _STAGE_LIMITS.items()
        if isinstance(section, TrainConfig | StageTrainConfig)
    }
    keys, unused = config.described(), config.unused()

    def limited(value: Any, limit: Any) -> Any:
        return min(value, limit) if type(limit) in (int, float) and value is not None else limit

    wanted |= config.rehearsal()
    return config.changed(
        {k: limited(keys[k].value, v) for k, v in wanted.items() if k not in unused}
    )


@contextlib.contextmanager
def _on_a_model_that_fits(config: RecipeConfig) -> Iterator[RecipeConfig]:
    location = config.model.source
    if not location or location == TINY or _fits(config, location):
        yield config
        return
    logger.warning(f"{location} is too large to rehearse here, so a shrunken model stands in.")
    with tempfile.TemporaryDirectory() as folder:
        saved = save_model(stand_in_for(source_at(location)), f"{folder}/stand_in")
        yield config.changed({"model.source": saved, **_MESH_FOR_ANY_DEVICES})


def _fits(config: RecipeConfig, location: str) -> bool:
    """Several hosts are the real hardware, where a model that is too large should fail now."""
    spec = Loader.of(config).to_train(location)
    if hosts.current().count > 1:
        return True
    if jax.default_backend() == "cpu":
        return spec.config.weights <= _LARGEST_ON_A_CPU
    needed = memory.state_memory(spec, config.train.make_optimizer())
    return sum(needed.values()) < memory_of(spec.mesh.local_devices[0])


def _clear(own: Workdir) -> None:
    folder = own.path.parent
    if folder.exists() and not (folder / _NOTE_FILE).exists():
        raise InputError(f"{folder} is not from a rehearsal. Move it, or give another --workdir.")
    if folder.exists():
        folder.rmtree()
    files.write_bytes(folder / _NOTE_FILE, _NOTE)


def _keep_no_result(own: Workdir) -> None:
    for path in list(own.path.iterdir()) if own.path.exists() else ():
        if path.name not in _KEPT:
            path.rmtree() if path.is_dir() else path.unlink()
