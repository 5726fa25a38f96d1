"""Settings from the command line, and the checks that every config's values get."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict, FieldReference

from jaxplan.core.errors import InputError, require_known, unknown
from jaxplan.methods.knowself import training_data
from jaxplan.methods.knowself.selectors import SELECTORS
from jaxplan.model.architecture import PROJECTIONS
from jaxplan.pipeline.config import base_config
from jaxplan.pipeline.config_files import built_in_recipes
from jaxplan.pipeline.unused_keys import unused_keys

# These go by a key's last part, so that they hold in every section that has such a key.
_CHOICES = {
    "dtype": ("auto", "float32", "bfloat16"),
    "attention": ("auto", "blockwise"),
    "targets": PROJECTIONS,
    "remat": ("none", "matmuls", "full"),
    "optimizer": ("adamw", "muon"),
    "schedule": ("cosine", "linear", "constant"),
    "shuffle": ("episodes", "examples", "none"),
    "rethink": ("llm", "resample"),
    "writer": ("llm", "induced"),
    "selector": SELECTORS,
    "help": tuple(training_data.HELP),
    "similarity": ("rouge", "tfidf"),
    "mode": ("invisible", "normal", "forced"),
    "kind": ("clone", "learned", "image", "video"),
}
_MESH_SIZES = {"mesh.data", "mesh.fsdp", "mesh.tensor"}  # `make_mesh` checks these together.
_SHARES = {
    "warmup",
    "slip_rate",
    "follow_rate",
    "warm_share",
    "gamma",
    "retrieved",
    "min_gain",
    "threshold",
    "noise",
    "simulation_rate",
    "whole_share",
    "aware_share",
    "knowledge_rate",
}
_MAY_BE_ZERO = {
    "practice",
    "examples",
    "retries",
    "exploration",
    "table_rate",
    "seed",
    "second_tries",
    "learning_rate",
    "weight_decay",
    "clip_norm",
    "alpha",
    "observation_weight",
    "kl",
    "variety",
    "information",
    "world_tasks",
    "max_errors",
}


def configured(
    config: ConfigDict, overrides: Mapping[str, Any], command: str = "", **options: str | None
) -> ConfigDict:
    """Applies overrides by dotted key, checks every value, and locks the config.

    It refuses a key of the user's that `command` would ignore. `options` are `unused_keys`'s.
    """
    keys = [key for key, _ in flatten(config.to_dict())]
    given = [*overrides, *(idle_in_file(config) if command == "run" else ())]
    for key, value in overrides.items():
        in_section = [known for known in keys if known.startswith(f"{key}.")]
        require_known("config key", key, in_section or keys)
        *parents, name = key.split(".")
        section = config
        for parent in parents:
            section = section[parent]
        declared = dict(section.items(preserve_field_references=True))[name]
        optional = isinstance(declared, FieldReference)  # A placeholder, even if it has a value.
        kind = section.get_type(name)
        if kind is tuple and isinstance(value, list | tuple):
            section[name] = tuple(map(str, value))
        else:
            section[name] = _parsed(key, str(value), kind, optional)
    for key, value in flatten(config.to_dict()):
        _check(key, value)
    if command:
        require_used(given, [config], command, **options)
    return config.lock()


def require_used(
    keys: Iterable[str], configs: Sequence[ConfigDict], command: str, **options: str | None
) -> None:
    """Refuses a key that the user set, if `command` would ignore it in each of the configs."""
    runs = [dict(flatten(config.to_dict())) for config in configs]
    unused = [unused_keys(settings, command, **options) for settings in runs]
    for key in keys:
        if runs[0].get(key) is not None and all(key in reasons for reasons in unused):
            raise InputError(f"{key} would have no effect: {unused[0][key]}")


def idle_in_file(config: ConfigDict) -> list[str]:
    """The keys that a recipe's file sets to no effect, unless an override gives them one.

    A value that a built-in config of the same recipe has too was only inherited from it.
    """
    own, defaults = (dict(flatten(each.to_dict())) for each in (config, base_config()))
    idle = [key for key in sorted(unused_keys(own, "run")) if own[key] != defaults.get(key)]
    for other in built_in_recipes() if idle else ():
        theirs = dict(flatten(other.to_dict())) if other.recipe == config.recipe else {}
        idle = [key for key in idle if own[key] != theirs.get(key)]
    return idle


def numbers_in(config: ConfigDict, key: str, most: float = math.inf) -> list[float]:
    """The distinct values of a list of numbers, which the command line gives as text."""
    values = dict(flatten(config.to_dict()))[key]
    numbers = [_parsed(key, str(value), float, optional=False) for value in values]
    if not all(0 <= number <= most and math.isfinite(number) for number in numbers):
        allowed = "0 or more" if most == math.inf else f"from 0 to {most:g}"
        raise InputError(f"Each of {key} must be {allowed}, and they are {numbers}.")
    return list(dict.fromkeys(numbers))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _parsed(key: str, text: str, kind: type, optional: bool) -> Any:
    if optional and text == "None":
        return None
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        return tuple(text.split(",")) if kind is tuple else kind(text)
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise InputError(f"{key} must be {expected}, not {text!r}.") from None


def _check(key: str, value: Any) -> None:
    name = key.rpartition(".")[2]
    if value is None or isinstance(value, bool) or key in _MESH_SIZES:
        return
    for choice in value if isinstance(value, tuple) else (value,):
        if name in _CHOICES and choice not in _CHOICES[name]:
            raise unknown(f"value for {key}", choice, _CHOICES[name])
    if not isinstance(value, int | float) or (name == "knowledge_bias" and math.isfinite(value)):
        return
    if name in _SHARES and not 0 <= value <= 1:
        raise InputError(f"{key} is a share, so it must be from 0 to 1, not {value}.")
    if name == "seed" and value >= 2**31:
        raise InputError(f"seed must be below {2**31}, not {value}.")
    may_be_zero = name in _MAY_BE_ZERO | _SHARES and key != "lora.alpha"
    if not math.isfinite(value) or value < 0 or (value == 0 and not may_be_zero):
        raise InputError(f"{key} must be {'0 or more' if may_be_zero else 'above 0'}, not {value}.")
