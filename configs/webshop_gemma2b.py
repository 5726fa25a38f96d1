"""KnowSelf on WebShop with Gemma-2-2B and the paper's settings. It needs `teacher.url`."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import for_webshop, large_knowself_config


def get_config() -> ConfigDict:
    config = large_knowself_config(env="webshop", model="google/gemma-2-2b-it")
    return for_webshop(config)
