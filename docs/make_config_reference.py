"""Prints reference/config.md from the typed configs. `make format` runs it."""

from collections.abc import Iterable, Iterator

from jaxplan.cli.configs import as_typed
from jaxplan.core.config import Key
from jaxplan.methods import REGISTRY
from jaxplan.pipeline.config_files import built_in_recipes

INTRODUCTION = """\
<!-- Made by docs/make_config_reference.py. Edit the typed configs, and run `make format`. -->

# Recipes and config keys

Set a key with `--config.KEY=VALUE`, or [in a config file](commands.md#setting-config-keys). A key
marked † may change when a run resumes. `None` unsets a key that is optional.
`jaxplan config RECIPE` prints one recipe's keys with its own values, and `jaxplan COMMAND --help`
those of a command.

## Built-in recipes

Each is a file in `configs/`, with the argument after the colon. `data get NAME` stands for the
command `jaxplan data get NAME`. Times are for 2 cores of an AMD EPYC, unless they say otherwise.
"""


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [headings := list(headings), ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def keys_table(keys: dict[str, Key]) -> str:
    rows = (
        [f"`{name}`{' †' * key.may_change}", shown(key), key.range, key.help]
        for name, key in keys.items()
    )
    return table(["Key", "Default", "Takes", "Meaning"], rows)


def shown(key: Key) -> str:
    return "" if key.value in (None, (), "") else f"`{as_typed(key.value)}`"


def parts() -> Iterator[str]:
    yield INTRODUCTION
    about = ("trains", "needs", "takes")
    rows = (
        [f"`{name}`", f"`{own['config']}`", *(own[key] for key in about)]
        for name, own in built_in_recipes().items()
    )
    yield table(["Recipe", "File", "Trains", "Needs", "Takes"], rows)
    shared = REGISTRY.command_config("sft", {}).described()
    yield "## Shared keys\n\n`jaxplan rpo` has KnowSelf's `stage2` as its defaults in `train`.\n"
    yield "Only `sft` and `rpo` have `validation`.\n"
    yield keys_table(shared)
    yield "## Keys of `jaxplan serve`\n"
    serving = REGISTRY.command_config("serve", {}).described()
    yield keys_table({name: key for name, key in serving.items() if name not in shared})
    configs = {
        name: REGISTRY.typed({"recipe": name}).described()
        for method in REGISTRY.methods
        for name in method.recipes
    }
    common = {
        name: key
        for keys in configs.values()
        for name, key in keys.items()
        if name not in shared and sum(name in other for other in configs.values()) > 1
    }
    yield "## Keys of several recipes\n"
    common = {name: Key(key.field.default, key.field) for name, key in common.items()}
    yield keys_table(common)
    known = shared | common
    for recipe, keys in configs.items():
        yield f"## The {recipe} recipe\n"
        others = [
            f"`{name}={as_typed(key.value)}`"
            for name, key in keys.items()
            if name in known.keys() - {"recipe"} and key.value != known[name].value
        ]
        if others:
            yield f"It changes these defaults: {', '.join(others)}.\n"
        yield keys_table({name: key for name, key in keys.items() if name not in known})


def page() -> str:
    return "\n".join(parts())


if __name__ == "__main__":
    print(page(), end="")
