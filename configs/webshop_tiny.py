"""KnowSelf or WKM on WebShop's 1,000 products, with a tiny model. The argument is the method."""

from ml_collections import ConfigDict

import jaxplan


def get_config(method: str = "knowself") -> ConfigDict:
    config = jaxplan.default_config(method, env="webshop-small", model="tiny")
    config.model.context, config.tiny.words, config.warm.epochs = 8192, 9000, 1.0
    config.train.update(epochs=1.0, batch_size=4, row_tokens=2048)
    config.train.update(observation_weight=0.0, table_rate=0.05)
    config.eval.update(splits=("valid", "test"), max_tokens=128)
    # The shop's own goals repeat a few requests, which a model would learn by heart.
    config.expert.update(tasks=400, practice=19.0 if method == "knowself" else 7.0)
    if method == "knowself":
        config.eval.episodes, config.expert.warm_share = 500, 0.65
        config.knowself.update(second_tries=2, slip_rate=0.1, follow_rate=0.7, round_tasks=600)
        config.knowself.update(cases_per_type=10, max_rules=10)
    else:
        config.eval.update(episodes=200, tuning_split="valid", tuning_episodes=100)
        config.wkm.update(tasks=500, gammas=(0.5, 0.8))
    return config
