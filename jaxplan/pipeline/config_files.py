"""Finds and loads the file of a recipe or a study."""

import pathlib
import runpy
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core.errors import InputError, unknown


def recipe_config(name: str) -> ConfigDict:
    """The config that `get_config()` returns, in `configs/<name>.py` or in the file at a path."""
    config = called_in(path := config_file("recipe", name), "get_config")
    if not isinstance(config, ConfigDict) or "recipe" not in config:
        raise InputError(f"get_config() in {path} must return a recipe's ConfigDict.")
    return config


def built_in_recipes() -> list[ConfigDict]:
    return [recipe_config(path.stem) for path in _configs_folder().glob("*.py")]


def config_file(kind: str, name: str, folder: str = "") -> pathlib.Path:
    built_in = {path.stem: path for path in (_configs_folder() / folder).glob("*.py")}
    path = built_in.get(name, pathlib.Path(name))
    if not path.is_file():
        raise InputError(f"{unknown(kind, name, built_in)} Or give the path of a config file.")
    return path


def called_in(path: pathlib.Path, function: str, *arguments: Any) -> Any:
    try:
        return runpy.run_path(str(path))[function](*arguments)
    except Exception as error:
        raise InputError(f"{path} must define a working {function}(): {error!r}") from None


def _configs_folder() -> pathlib.Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = pathlib.Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
