"""KnowSelf on the official ALFWorld games, with a tiny model. The argument `best` skips `base`."""

from ml_collections import ConfigDict

import jaxplan


def get_config(variant: str = "") -> ConfigDict:
    config = jaxplan.default_config("knowself", env="alfworld", model="tiny")
    config.expert.practice, config.knowself.round_tasks, config.warm.epochs = 2.0, 1800, 1.5
    config.eval.splits = ("valid_seen", "valid_unseen")
    config.knowself.base = {"": True, "best": False}[variant]
    return config
