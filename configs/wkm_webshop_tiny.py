"""WKM on WebShop's 1,000 products, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.wkm.config import tiny_wkm_config


def get_config() -> ConfigDict:
    config = tiny_wkm_config(env="webshop-small")
    config.eval.update(episodes=200, tuning_episodes=100, max_tokens=128)
    config.model.context, config.tiny.words = 8192, 9000
    config.expert.update(tasks=400, practice=7.0)
    config.wkm.update(tasks=500, gammas=(0.5, 0.8))
    config.train.update(epochs=1.0, batch_size=4, row_tokens=2048)
    config.train.update(observation_weight=0.0, table_rate=0.05)
    config.warm.epochs = 1.0
    return config
