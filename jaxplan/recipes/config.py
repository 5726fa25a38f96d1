"""Configs: the keys that all commands share, overrides from the command line, and their checks."""

import dataclasses
import math
import pathlib
import runpy
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference
from ml_collections.config_dict import placeholder

from jaxplan.core.errors import InputError, unknown
from jaxplan.envs.tools.toolbox import Toolbox
from jaxplan.methods.foresight.hypotheses import HYPOTHESES
from jaxplan.methods.knowself import training_data
from jaxplan.methods.rl.rewards import HELP
from jaxplan.model.architecture import PROJECTIONS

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
    "selector": ("llm", "trained", "bm25", "tool", "random"),
    "help": tuple(training_data.HELP),
    "similarity": ("rouge", "tfidf"),
    "mode": ("invisible", "normal", "forced"),
    "kind": ("clone", "learned", "image", "video"),
    "priced": tuple(HELP),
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
    *("kl", "variety", "information", "world_tasks"),
}


def _tools_section() -> dict[str, Any]:
    defaults = {f.name: f.default for f in dataclasses.fields(Toolbox) if f.compare}
    defaults["reference"] = None
    return {key: placeholder(str) if value is None else value for key, value in defaults.items()}


def base_config() -> ConfigDict:
    """The defaults are the KnowSelf paper's, for stage 1."""
    return ConfigDict(
        {
            "seed": 0,
            "model": {"dtype": "auto", "attention": "auto", "remat": "none"}
            | {"context": placeholder(int)},
            "lora": {"rank": placeholder(int), "alpha": placeholder(float), "targets": PROJECTIONS},
            "tiny": {"width": 128, "layers": 4, "heads": 4, "kv_heads": 2, "head_dim": 32}
            | {"mlp_width": 256, "copying_heads": True, "words": 4096},
            "mesh": {"data": 1, "fsdp": -1, "tensor": 1, "cpu_devices": placeholder(int)},
            "train": {
                "steps": placeholder(int),
                "epochs": 3.0,
                "batch_size": 8,
                "optimizer": "adamw",
                "learning_rate": 2e-5,
                "schedule": "cosine",
                "warmup": 0.0,
                "weight_decay": 0.0,
                "clip_norm": 1.0,
                "table_rate": 1.0,
                "shuffle": "episodes",
                "observation_weight": 0.0,
                "checkpoint_every": 200,
                "keep_checkpoints": 2,
                "profile": False,
                "row_tokens": 4096,
                "rows_per_device": 1,
                "loss": placeholder(str),
            },
            "data": {"skip_bad_rows": False},
            "rpo": {"beta": 0.5, "alpha": 1.0, "length_normalise": True},
            "eval": {
                "episodes": placeholder(int),
                "max_steps": placeholder(int),
                "max_tokens": 256,
                "concurrency": 64,
                "knowledge": placeholder(str),
            },
            "agent": {
                "examples": placeholder(int),
                "attempts": 5,
                "practice_tasks": 36,
                "insights": 20,
                "gamma": placeholder(float),
                "knowledge_model": placeholder(str),
                "knowledge_bias": 0.0,
                "knowledge_rate": placeholder(float),
                "simulation_rate": placeholder(float),
                "hypotheses": HYPOTHESES,
                "prefill": True,
            },
            "world": {"mode": "invisible", "kind": "clone", "noise": 0.0, "calls": 4}
            | {"url": placeholder(str), "model": placeholder(str)}
            | {"key_variable": "OPENAI_API_KEY", "timeout": 120.0, "retries": 2},
            "tools": _tools_section(),
            "endpoint": _server_section() | {"tokenizer": placeholder(str)},
            "teacher": {"url": placeholder(str)} | _server_section(),
        }
    )


def _server_section() -> dict[str, Any]:
    return {
        "model": placeholder(str),
        "key_variable": "OPENAI_API_KEY",
        "concurrency": 16,
        "timeout": 120.0,
        "retries": 6,
        "budget": placeholder(int),
    }


# What the paper's stage 2 changes in `train`.
PAPER_RPO = {
    "learning_rate": 5e-7,
    "schedule": "constant",
    "warmup": 0.1,
    "batch_size": 3,
    "epochs": 1.0,
}


def stage_section(**values: Any) -> ConfigDict:
    """Settings for one stage of a recipe. A key that is left at None takes `train`'s value."""
    train = base_config().train
    keys = ("steps", "epochs", "batch_size", "optimizer", "learning_rate", "schedule", "warmup")
    section = ConfigDict({key: placeholder(train.get_type(key)) for key in keys})
    section.update(values)
    return section


def recipe_config(name: str) -> ConfigDict:
    """The config that `get_config()` returns, in `configs/<name>.py` or in the file at a path."""
    config = called_in(path := config_file("recipe", name), "get_config")
    if not isinstance(config, ConfigDict) or "recipe" not in config:
        raise InputError(f"get_config() in {path} must return a recipe's ConfigDict.")
    return config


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


def configured(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Applies overrides by dotted key, checks every value, and locks the config."""
    keys = [key for key, _ in flatten(config.to_dict())]
    for key, value in overrides.items():
        if key not in keys:
            raise unknown("config key", key, keys)
        *parents, name = key.split(".")
        section = config
        for parent in parents:
            section = section[parent]
        declared = dict(section.items(preserve_field_references=True))[name]
        optional = isinstance(declared, FieldReference)  # A placeholder, even if it has a value.
        section[name] = _parsed(key, str(value), section.get_type(name), optional)
    for key, value in flatten(config.to_dict()):
        _check(key, value)
    return config.lock()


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


def _configs_folder() -> pathlib.Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = pathlib.Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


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
