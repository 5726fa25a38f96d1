"""KnowAgent on HotpotQA, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.default_config("knowagent", env="hotpotqa", model="tiny")
    config.expert.tasks, config.tiny.words, config.warm.epochs = 350, 9000, 6.0
    config.train.update(batch_size=4, observation_weight=0.0, table_rate=0.05)
    config.eval.splits = ("easy", "medium", "hard")
    return config
