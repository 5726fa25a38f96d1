"""A study's grid, as its file gives it."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxplan.analysis.summary import Headline
from jaxplan.core.config import flatten
from jaxplan.core.errors import InputError, if_malformed, require_known
from jaxplan.pipeline.config import RecipeConfig, require_used
from jaxplan.pipeline.config_files import as_config_dict, called_in, study_file
from jaxplan.pipeline.registry import Registry
from jaxplan.pipeline.stages import Stage, wanted

_FIELDS = {"config": dict, "recipe": str, "stages": list, "headline": dict}


@dataclasses.dataclass(frozen=True)
class Cell:
    """One recipe at one seed. Without `targets`, all its stages run."""

    name: str
    config: RecipeConfig
    targets: tuple[str, ...]
    headline: Headline | None = None

    def __str__(self) -> str:
        return f"{self.name}, seed {self.config.seed}"

    def wanted(self, stages: Sequence[Stage]) -> list[Stage]:
        return wanted(self.targets, stages)


def cells_of(
    registry: Registry, study: str, recipe: str, seeds: Sequence[int], overrides: Mapping[str, Any]
) -> list[Cell]:
    """The cells, seed by seed. Each takes the `overrides` that it has keys for, then its own.

    The study's file never sees an override that `recipe` has no key for, so that one comes last.
    """
    if "seed" in overrides:
        raise InputError("A study sets each cell's seed. Give --seeds in place of --config.seed.")
    if not seeds:
        raise InputError("A study needs at least one seed. Give seeds such as (0, 1, 2).")
    path, overrides = study_file(study), flatten(overrides)

    @functools.cache
    def known_to(name: str) -> dict[str, Any]:
        keys = registry.read_config(name, {}).described()
        return {k: value for k, value in overrides.items() if k in keys or k.startswith("agent.")}

    base = as_config_dict(registry.read_config(recipe, known_to(recipe)))
    grid = called_in(path, "get_cells", base)
    if not (isinstance(grid, dict) and grid):
        raise InputError(f"get_cells() in {path} must return a dict with a cell for each name.")

    def cell(name: str, fields: Any, seed: int) -> Cell:
        try:
            _check(name, fields)
            flags = known_to(own := fields.get("recipe", recipe))
            unseen = {key: flags[key] for key in flags.keys() - known_to(recipe).keys()}
            settings = flags | flatten(fields.get("config", {})) | unseen
            config = registry.read_config(own, settings | {"seed": seed})
            with if_malformed('Its "headline" is wrong', "Give a title, a run and a split."):
                headline = Headline(**fields["headline"]) if "headline" in fields else None
        except InputError as error:
            raise InputError(f"{path}, cell {name}: {error}") from None
        return Cell(name, config, tuple(fields.get("stages", ())), headline)

    cells = [cell(*item, seed) for seed in dict.fromkeys(seeds) for item in grid.items()]
    given = [*overrides, *registry.idle_in_file(recipe)]
    require_used(given, [each.config for each in cells])
    own = {name: flatten(fields.get("config", {})) for name, fields in grid.items()}
    for key in sorted({key for keys in own.values() for key in keys}):
        require_used([key], [each.config for each in cells if key in own[each.name]])
    return cells


def _check(name: object, fields: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]*", name)):
        raise InputError("Its name is its folder's, so use letters, digits and _ . + - in it.")
    if not isinstance(fields, dict):
        raise InputError(f"A cell must be a dict with any of {', '.join(_FIELDS)}.")
    for field, value in fields.items():
        require_known("field", field, _FIELDS)
        if not isinstance(value, kind := _FIELDS[field]):
            raise InputError(f'"{field}" must be a {kind.__name__}.')
