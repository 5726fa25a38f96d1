"""Runs a recipe: a list of named stages, of which a rerun skips the finished ones."""

import contextlib
from collections.abc import Callable

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import plugins
from jaxplan.core.errors import InputError, require_known
from jaxplan.pipeline import models
from jaxplan.pipeline.base import Recipe
from jaxplan.pipeline.workdir import Stage, Workdir

RECIPES = {
    "knowself": "jaxplan.methods.knowself.recipe:KnowSelfRecipe",
    "wkm": "jaxplan.methods.wkm.recipe:WkmRecipe",
    "knowagent": "jaxplan.methods.knowagent.recipe:KnowAgentRecipe",
    "eto": "jaxplan.methods.eto.recipe:EtoRecipe",
    "synworld": "jaxplan.methods.synworld.recipe:SynWorldRecipe",
    "foresight": "jaxplan.methods.foresight.recipe:ForesightRecipe",
    "foresight_study": "jaxplan.methods.foresight.study:StudyRecipe",
    "rl": "jaxplan.methods.rl.recipe:RlRecipe",
}


def make_recipe(config: ConfigDict, data_dir: str | None) -> Recipe:
    if ":" not in config.recipe:  # The tests name their own as package:attribute.
        require_known("recipe", config.recipe, RECIPES)
    return plugins.resolve("recipe", config.recipe, RECIPES)(config, data_dir)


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
    recipe = make_recipe(config, data_dir)
    with contextlib.closing(recipe):
        recipe.servers.check(Workdir(workdir))
        with Workdir.start(
            workdir,
            config,
            command={"name": "run"},
            data=recipe.fingerprints() | recipe.servers.fingerprints(),
            model=recipe.final_model,
        ) as opened:
            recipe.servers.hold_to(opened)
            opened.run(choose(opened, recipe.stages(opened)))
    return opened
