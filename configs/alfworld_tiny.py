"""KnowSelf on the official ALFWorld games, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import tiny_knowself_config


def get_config() -> ConfigDict:
    config = tiny_knowself_config(env="alfworld")
    config.expert.practice, config.knowself.round_tasks = 2.0, 1800
    config.warm.epochs = 1.5
    return config
