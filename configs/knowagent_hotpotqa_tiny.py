"""KnowAgent on HotpotQA, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.knowagent.config import tiny_knowagent_config


def get_config() -> ConfigDict:
    config = tiny_knowagent_config(env="hotpotqa")
    config.expert.tasks, config.tiny.words, config.warm.epochs = 350, 9000, 6.0
    config.train.update(batch_size=4, observation_weight=0.0, table_rate=0.05)
    return config
