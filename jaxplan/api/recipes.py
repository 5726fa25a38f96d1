"""Recipes and studies: their configs, their runs and their tables."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from jaxplan.analysis import results
from jaxplan.analysis.frames import frame
from jaxplan.api.playing import Path
from jaxplan.core.progress import logger, noting_warnings, show_progress
from jaxplan.core.run_state import fresh_run
from jaxplan.methods import REGISTRY
from jaxplan.pipeline import config_files
from jaxplan.pipeline.identity import has_config
from jaxplan.pipeline.reporting import read_findings, summaries
from jaxplan.pipeline.studies.cells import cells_of
from jaxplan.pipeline.studies.study import Study
from jaxplan.pipeline.workdir import Workdir

if TYPE_CHECKING:
    from pandas import DataFrame


def recipe_config(name: Path) -> ConfigDict:
    """The config of a built-in recipe or a file, for a config file of your own to start from."""
    return config_files.recipe_config(os.fspath(name))


def default_config(method: str, *, env: str, model: Path | None = None) -> ConfigDict:
    """The config of a method's recipe, with its paper's settings, for a config file to start from.

    `method` is a built-in one or your `package:METHOD`. With `model="tiny"`, the settings are those
    for training a new model on a CPU.
    """
    return REGISTRY.default_config(method, env=env, model=os.fspath(model) if model else None)


@fresh_run()
@noting_warnings()
def run(
    recipe: Path,
    workdir: Path,
    *,
    data_dir: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Runs or resumes a recipe, and returns the rows of its `results.json`."""
    show_progress()
    name, opened = os.fspath(recipe), Workdir(workdir)
    was = config_files.earlier_config(name)
    if (
        was
        and opened.exists()
        and has_config(opened.description(), REGISTRY.read_config(was, config or {}))
    ):
        logger.info(f"{opened.path} goes on with the settings that {name} had when it began.")
        name = was
    whole = REGISTRY.recipe_config(name, config or {})
    REGISTRY.make_recipe(whole, opened, os.fspath(data_dir) if data_dir else None).run()
    return opened.results()


@fresh_run()
@noting_warnings()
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
    show_progress()
    cells = cells_of(REGISTRY, os.fspath(name), os.fspath(recipe), seeds, config or {})
    opened = Study(REGISTRY, os.fspath(name), workdir, cells)
    opened.run(cells, os.fspath(data_dir) if data_dir else None)
    return str(opened.folder.path)


def compare(*workdirs: Path, against: str | None = None) -> dict[str, "DataFrame"]:
    """The tables of `jaxplan report` by name, for workdirs and studies."""
    findings = read_findings(workdirs, REGISTRY)
    tables = [*summaries(workdirs, findings), *results.tables(findings, against)]
    return {table.name: frame(table.records()) for table in tables}
