"""WKM on a part of ScienceWorld, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.wkm.config import tiny_wkm_config


def get_config() -> ConfigDict:
    config = tiny_wkm_config(env="scienceworld")
    config.eval.update(episodes=50, tuning_episodes=30, max_steps=30)
    config.model.context, config.expert.tasks = 8192, 300
    config.wkm.update(tasks=150, gammas=(0.5, 0.8))
    config.train.batch_size, config.warm.epochs = 4, 3.0
    return config
