"""WKM on a part of ScienceWorld, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.default_config("wkm", env="scienceworld", model="tiny")
    config.eval.update(splits=("dev", "test"), tuning_split="dev")
    config.eval.update(episodes=50, tuning_episodes=30, max_steps=30)
    config.model.context, config.expert.tasks = 8192, 300
    config.wkm.update(tasks=150, gammas=(0.5, 0.8))
    config.train.batch_size, config.warm.epochs = 4, 3.0
    return config
