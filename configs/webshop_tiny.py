"""KnowSelf on WebShop's 1,000 products, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import for_webshop, tiny_knowself_config


def get_config() -> ConfigDict:
    config = for_webshop(tiny_knowself_config(env="webshop-small"))
    config.eval.update(splits=("valid", "test"), episodes=500, max_tokens=128)
    config.model.context, config.tiny.words = 8192, 9000
    # The shop's own goals repeat a few requests, which a model would learn by heart.
    config.expert.update(tasks=400, practice=19.0, warm_share=0.65)
    config.knowself.update(second_tries=2, slip_rate=0.1, follow_rate=0.7, round_tasks=600)
    config.train.update(epochs=1.0, batch_size=4, row_tokens=2048)
    config.train.update(observation_weight=0.0, table_rate=0.05)
    config.warm.epochs = 1.0
    return config
