"""KnowSelf on generated households, with no download, in minutes on a laptop."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.default_config("knowself", env="households", model="tiny")
    config.expert.tasks, config.knowself.slip_rate = 1200, 0.1
    config.eval.splits = ("valid_seen", "valid_unseen")
    config.eval.episodes = config.lens.episodes = 60
    return config
