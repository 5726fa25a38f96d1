"""Config files, which are ml_collections files, and the list of the built-in recipes."""

import pathlib
import re
import runpy
import tomllib
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.core.config import Section
from jaxplan.core.errors import InputError, unknown

_TYPES = {"integer": int, "number": float, "boolean": bool, "string": str, "array": tuple}


def built_in_recipes() -> dict[str, dict[str, str]]:
    """For each name, its `config` file and argument, what it `needs`, and the time it `takes`."""
    return tomllib.loads((_configs_folder() / "recipes.toml").read_text("utf-8"))


def earlier_config(name: str) -> str | None:
    """The config that an earlier release ran under the name of a built-in recipe."""
    was = built_in_recipes().get(name, {}).get("was")
    return was and str(_configs_folder() / was)


def recipe_config(name: str) -> ConfigDict:
    """The config of a built-in recipe, of the file at a path, or of `FILE.py:ARGUMENT`."""
    recipes = built_in_recipes()
    given = str(_configs_folder() / recipes[name]["config"]) if name in recipes else name
    stem, has_argument, argument = given.partition(".py:")
    if not (path := pathlib.Path(f"{stem}.py" if has_argument else given)).is_file():
        raise InputError(f"{unknown('recipe', name, recipes)} Or give the path of a config file.")
    config = called_in(path, "get_config", *[argument] * bool(has_argument))
    if not isinstance(config, ConfigDict) or "recipe" not in config:
        raise InputError(f"get_config() in {path} must return a recipe's ConfigDict.")
    return config


def study_file(name: str) -> pathlib.Path:
    built_in = {path.stem: path for path in _configs_folder().glob("studies/*.py")}
    if not (path := built_in.get(name, pathlib.Path(name))).is_file():
        raise InputError(f"{unknown('study', name, built_in)} Or give the path of a config file.")
    return path


def called_in(path: pathlib.Path, function: str, *arguments: Any) -> Any:
    try:
        return runpy.run_path(str(path))[function](*arguments)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:
        if key := re.search(r'Key "(\w+)" does not exist and cannot be added', str(error)):
            # ml_collections names the nearest key only after a dump of the whole section.
            nearest = re.search(r'Did you mean "(\w+)"', str(error))
            advice = f" Did you mean {nearest[1]!r}?" if nearest else ""
            raise InputError(f"{path}: Unknown config key {key[1]!r}.{advice}") from None
        raise InputError(f"{path} must define a working {function}(): {error!r}") from None


def as_config_dict(config: Section) -> ConfigDict:
    """A locked copy for a file to change. A key at None keeps its type, for `config_flags`."""
    copy = ConfigDict(config.model_dump())
    for name, key in config.described().items():
        if key.value is None:
            kind = _TYPES.get(key.schema.get("type", ""), object)
            copy.update_from_flattened_dict({name: placeholder(kind)})
    return copy.lock()


def _configs_folder() -> pathlib.Path:
    """It is inside the package in a wheel, and beside it in a checkout."""
    package = pathlib.Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
