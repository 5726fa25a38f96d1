"""KnowSelf on generated households, with no download, in minutes on a laptop."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import tiny_knowself_config


def get_config() -> ConfigDict:
    config = tiny_knowself_config(env="households")
    config.expert.tasks = 1200
    config.knowself.slip_rate = 0.1
    config.eval.episodes = config.lens.episodes = 60
    return config
