"""RL on the agent of `knowself_tiny`, with a price on each rule and each reflection."""

from ml_collections import ConfigDict

from jaxplan.methods.rl.config import tiny_rl_config


def get_config() -> ConfigDict:
    splits = ("valid_seen", "valid_unseen")
    return tiny_rl_config(env="alfworld", method="knowself", splits=splits, start="knowself_tiny")
