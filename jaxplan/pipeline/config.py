"""The config keys that all commands share, with their defaults."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.envs.tools.toolbox import Toolbox
from jaxplan.methods.foresight.hypotheses import HYPOTHESES
from jaxplan.model.architecture import PROJECTIONS
from jaxplan.rollout.limits import Limits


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
            "data": {"skip_bad_rows": False, "field": placeholder(str)},
            "rpo": {"beta": 0.5, "alpha": 1.0, "length_normalise": True},
            "eval": {
                "episodes": placeholder(int),
                "max_steps": placeholder(int),
                "max_tokens": 256,
                "concurrency": Limits.concurrency,
                "step_timeout": Limits.step_timeout,
                "max_errors": placeholder(int),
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
                "afresh": True,
            },
            "world": {"mode": "invisible", "kind": "clone", "noise": 0.0, "calls": 4}
            | {"url": placeholder(str), "model": placeholder(str)}
            | {"key_variable": "OPENAI_API_KEY", "timeout": 120.0, "retries": 2}
            | {"thinking_tokens": 8192},
            "tools": _tools_section(),
            "endpoint": _server_section() | {"tokenizer": placeholder(str)},
            "teacher": {"url": placeholder(str)} | _server_section(),
        }
    )


def limits_in(config: ConfigDict) -> Limits:
    how = config.eval
    return Limits(how.step_timeout, how.max_errors or 0, how.concurrency)


def _server_section() -> dict[str, Any]:
    return {
        "model": placeholder(str),
        "key_variable": "OPENAI_API_KEY",
        "concurrency": 16,
        "timeout": 120.0,
        "retries": 6,
        "budget": placeholder(int),
        "thinking_tokens": 8192,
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
