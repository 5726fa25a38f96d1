"""Runs a recipe: a list of named stages, of which a rerun skips the finished ones."""

import contextlib
from collections.abc import Callable
from typing import Protocol

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import plugins
from jaxplan.core.errors import InputError
from jaxplan.recipes import models
from jaxplan.recipes.servers import Servers
from jaxplan.recipes.workdir import Stage, Workdir

# Each takes the config and the data folder, and checks them before any workdir is made.
RECIPES = {
    "knowself": "jaxplan.recipes.knowself.recipe:KnowSelfRecipe",
    "wkm": "jaxplan.recipes.wkm.recipe:WkmRecipe",
    "knowagent": "jaxplan.recipes.knowagent.recipe:KnowAgentRecipe",
    "eto": "jaxplan.recipes.eto.recipe:EtoRecipe",
    "synworld": "jaxplan.recipes.synworld.recipe:SynWorldRecipe",
    "foresight": "jaxplan.recipes.foresight.recipe:ForesightRecipe",
    "foresight_study": "jaxplan.recipes.foresight.study:StudyRecipe",
    "rl": "jaxplan.recipes.rl.recipe:RlRecipe",
}


class Recipe(Protocol):
    @property
    def final_model(self) -> str | None: ...

    def fingerprints(self) -> dict[str, str]:
        """A hash of each set of data that the recipe reads."""

    def stages(self, workdir: Workdir) -> list[Stage]: ...

    def close(self) -> None:
        """Stops any server that it started."""


def run_recipe(
    config: ConfigDict,
    workdir: epath.PathLike,
    data_dir: str | None = None,
    choose: Callable[[Workdir, list[Stage]], list[Stage]] = lambda _, stages: stages,
) -> Workdir:
    models.mesh(config)  # Settles the devices, and refuses a bad mesh before any work.
    if config.world.mode != "invisible" and config.recipe in RECIPES.keys() - {"rl"}:
        raise InputError(
            "Of the recipes, only RL takes a mode: foresight's have a run for each. Drop "
            "world.mode, or give it to `jaxplan eval`."
        )
    recipe: Recipe = plugins.resolve("recipe", config.recipe, RECIPES)(config, data_dir)
    with contextlib.closing(recipe):
        Servers(config).check(Workdir(workdir))
        with Workdir.start(
            workdir,
            config,
            command={"name": "run"},
            data=recipe.fingerprints(),
            model=recipe.final_model,
        ) as opened:
            opened.run(choose(opened, recipe.stages(opened)))
    return opened
