"""The config of the RL recipe, for large models and tiny ones."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.core.help import BUILT_IN_KINDS
from jaxplan.pipeline.agent_config import from_scratch
from jaxplan.pipeline.config import base_config


def rl_config(*, env: str, method: str, splits: tuple[str, ...]) -> ConfigDict:
    config = base_config()
    config.recipe, config.env, config.model.source = "rl", env, placeholder(str)
    config.eval.splits = splits
    config.rl = {
        "start": placeholder(str),
        "method": method,
        "rounds": 20,
        "tasks": 32,
        "group": 8,
        "updates": 2,
        "max_steps": placeholder(int),
        "clip": 0.2,
        "kl": 0.0,
        "prices": (0.01,),
        "priced": BUILT_IN_KINDS,
        "variety": 0.0,
        "information": 0.0,
    }
    config.train.update(learning_rate=1e-6, schedule="constant")
    return config.lock()


def tiny_rl_config(*, env: str, method: str, splits: tuple[str, ...], start: str) -> ConfigDict:
    config = from_scratch(rl_config(env=env, method=method, splits=splits))
    config.rl.update(start=start, rounds=6, tasks=16, group=6)
    config.train.update(optimizer="adamw", learning_rate=1e-4, weight_decay=0.0)
    return config
