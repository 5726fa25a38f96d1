"""The commands as functions. Each imports JAX only when it is called.

`config` holds what `--config.KEY=VALUE` would, as in `{"train.epochs": 2}`.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxplan.core.errors import InputError
from jaxplan.core.progress import show_progress
from jaxplan.core.protocols import Agent, Environment
from jaxplan.core.records import Episode
from jaxplan.core.run_state import fresh_run
from jaxplan.envs import environment_maker
from jaxplan.envs.contract import check_contract
from jaxplan.rollout.episodes import at_once, play_episodes
from jaxplan.rollout.limits import Limits, limited
from jaxplan.rollout.tasks import some_tasks

if TYPE_CHECKING:
    from ml_collections import ConfigDict
    from pandas import DataFrame

    from jaxplan.agents.loaded import LoadedAgent
    from jaxplan.analysis.frames import Layers

Path = str | os.PathLike[str]


def recipe_config(name: Path) -> "ConfigDict":
    """A recipe's config, for a config file of your own to start from."""
    from jaxplan.pipeline import config_files

    return config_files.recipe_config(os.fspath(name))


@fresh_run()
def run(
    recipe: Path,
    workdir: Path,
    *,
    data_dir: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Runs or resumes a recipe, and returns the rows of its `results.json`."""
    from jaxplan.pipeline.overrides import configured
    from jaxplan.pipeline.run import run_recipe

    show_progress()
    settings = configured(recipe_config(recipe), config or {}, "run")
    return run_recipe(settings, workdir, _text(data_dir)).results()


@fresh_run()
def load_agent(
    model: Path,
    *,
    method: str = "knowself",
    config: Mapping[str, Any] | None = None,
    env: str | None = None,
    data_dir: Path | None = None,
) -> "LoadedAgent":
    """The agent of a workdir, a folder in its `checkpoints`, a Hugging Face folder or a Hub id.

    It takes a chat in any layout, as messages or as dictionaries. A method that shows worked
    examples or action knowledge takes them from `env`.
    """
    from jaxplan.agents.loaded import LoadedAgent
    from jaxplan.pipeline.agents import instruction_beside, stored_agent
    from jaxplan.pipeline.config import base_config
    from jaxplan.pipeline.overrides import configured

    maker = environment_maker(env, _text(data_dir)) if env else None
    settings = configured(base_config(), config or {}, "eval", method=method)
    return LoadedAgent(
        stored_agent(model, method, settings, maker), method, lambda: instruction_beside(model)
    )


def make_env(name: str, *, data_dir: Path | None = None) -> Environment:
    return environment_maker(name, _text(data_dir))()


@fresh_run()
def play(
    agent: Agent,
    env: str,
    split: str,
    *,
    episodes: int | None = None,
    max_steps: int | None = None,
    data_dir: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> list[Episode]:
    """Plays a split, or that many of its tasks. Print an episode to read it.

    `config` may lend a world model, as in `{"world.mode": "normal"}`, and sets `eval` keys.
    """
    maker, limits = environment_maker(env, _text(data_dir)), Limits()
    if config:
        from jaxplan.pipeline.config import base_config, limits_in
        from jaxplan.pipeline.overrides import configured
        from jaxplan.pipeline.world import lending

        if key := next((key for key in config if key.startswith("tools.")), None):
            raise InputError(f"`play` takes no {key}. Give it to `jaxplan eval`.")
        settings = configured(base_config(), config, "eval")
        maker, limits = lending(maker, settings), limits_in(settings)
        episodes, max_steps = (
            episodes or settings.eval.episodes,
            max_steps or settings.eval.max_steps,
        )
    tasks = {split: some_tasks(maker(), split, episodes)}
    in_play = at_once(maker, limits.concurrency)
    with limited(limits):
        return play_episodes(
            maker, agent, tasks, max_steps=max_steps, concurrency=in_play, catalogue=maker()
        )


@fresh_run()
def check_environment(
    env: str | type[Environment], *, data_dir: Path | None = None, tasks: int = 2
) -> None:
    """Plays that many `tasks` of each split, and raises `InputError` at the first broken rule."""
    check_contract(environment_maker(env, _text(data_dir)), tasks)


def layer_lens(
    workdir: Path,
    *,
    run: str | None = None,
    model: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> "Layers":
    """Reads a model at the held-out steps that a KnowSelf recipe labelled in `workdir`.

    That is its last checkpoint, its checkpoint `run`, or any `model` that `load_agent` takes.
    """
    from jaxplan.analysis.frames import Layers
    from jaxplan.methods.knowself import lens
    from jaxplan.pipeline import models
    from jaxplan.pipeline.config import base_config
    from jaxplan.pipeline.overrides import configured
    from jaxplan.pipeline.workdir import Workdir

    if run and model:
        raise InputError("Give layer_lens a `run` of the workdir or another `model`, not both.")
    opened, changes = Workdir(workdir), config or {}
    episodes = lens.labelled_steps(opened)
    settings = (
        configured(base_config(), changes, "lens") if model else lens.lens_config(opened, changes)
    )
    location = model or opened.checkpoint(run or opened.description()["model"])
    return Layers(lens.model_to_read(location, settings), episodes, models.packing(settings))


@fresh_run()
def study(
    name: Path,
    workdir: Path,
    *,
    recipe: Path = "knowself_tiny",
    seeds: Sequence[int] = (0, 1, 2),
    data_dir: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> str:
    """Runs or resumes a study, and returns its folder."""
    from jaxplan.pipeline.studies.cells import cells_of
    from jaxplan.pipeline.studies.study import Study

    show_progress()
    cells = cells_of(os.fspath(name), os.fspath(recipe), seeds, config or {})
    opened = Study(os.fspath(name), workdir, cells)
    opened.run(cells, _text(data_dir))
    return str(opened.folder.path)


def compare(*workdirs: Path, against: str | None = None) -> dict[str, "DataFrame"]:
    """The tables of `jaxplan report` by name, for workdirs and studies."""
    from jaxplan.analysis.frames import frame
    from jaxplan.pipeline.reporting import tables_of

    return {table.name: frame(table.records()) for table in tables_of(workdirs, against)}


def _text(path: Path | None) -> str | None:
    return None if path is None else os.fspath(path)
