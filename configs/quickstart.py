"""KnowSelf on generated households, with no download, in minutes on a laptop.

The argument is the environment: `house-rules`, or `households`, which have no rules to ask for.
"""

from ml_collections import ConfigDict

import jaxplan


def get_config(env: str = "house-rules") -> ConfigDict:
    config = jaxplan.default_config("knowself", env=env, model="tiny")
    config.expert.tasks, config.knowself.slip_rate = 1200, 0.1
    config.eval.splits = ("valid_seen", "valid_unseen")
    config.eval.episodes = config.lens.episodes = 60
    if env == "house-rules":
        config.knowself.update(labels="auto", writer="environment", selector="bm25")
        config.knowself.update(reading_share=0.7, fresh_share=0.12)
        config.train.epochs = 3.0
    return config
