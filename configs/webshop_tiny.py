"""KnowSelf on WebShop's 1,000 products, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.recipes.knowself_config import for_webshop, tiny_knowself_config


def get_config() -> ConfigDict:
    config = for_webshop(tiny_knowself_config(env="webshop-small"))
    config.eval.splits = ("valid", "test")
    config.model.context = 8192
    return config
