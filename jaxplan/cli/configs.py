"""The commands that describe recipes, and the config keys in each command's help."""

import argparse
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxplan.cli import tables
from jaxplan.pipeline.config_files import built_in_recipes

if TYPE_CHECKING:
    from jaxplan.pipeline.config import Config


def recipes(arguments: argparse.Namespace) -> None:
    columns = ("trains", "needs", "takes")
    rows = ([name, *(about[c] for c in columns)] for name, about in built_in_recipes().items())
    tables.print_table(("recipe", *columns), (), rows)
    tables.say("Times are for 2 CPU cores. `jaxplan config RECIPE` prints a recipe's config.")


def config(arguments: argparse.Namespace) -> None:
    from jaxplan.methods import REGISTRY

    for line in _lines(REGISTRY.recipe_config(arguments.recipe, arguments.overrides)):
        tables.say(line)


def keys_help(command: str) -> str:
    from jaxplan.methods import REGISTRY
    from jaxplan.pipeline.commands import COMMANDS

    if command not in COMMANDS:
        return "Set a config key with --config.KEY=VALUE. `jaxplan config RECIPE` lists them.\n"
    lines = (f"  {line}\n" for line in _lines(REGISTRY.command_config(command, {})))
    return f"config keys, to set with --config.KEY=VALUE:\n{''.join(lines)}"


def as_typed(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _lines(config: "Config") -> Iterator[str]:
    for name, key in config.described().items():
        if config.is_read(name):
            yield f"{name}={as_typed(key.value)}"
            notes = key.range + "; may change on resume" * key.may_change
            yield from (f"    {line}" for line in textwrap.wrap(f"{key.help} ({notes})", 90))
