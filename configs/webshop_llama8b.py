"""KnowSelf on WebShop with Llama-3.1-8B and the paper's settings. It needs `teacher.url`."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import for_webshop, large_knowself_config


def get_config() -> ConfigDict:
    config = large_knowself_config(env="webshop", model="meta-llama/Llama-3.1-8B-Instruct")
    return for_webshop(config)
