"""KnowSelf on ALFWorld with Llama-3.1-8B and the paper's settings. It needs `teacher.url`."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import large_knowself_config


def get_config() -> ConfigDict:
    return large_knowself_config(env="alfworld", model="meta-llama/Llama-3.1-8B-Instruct")
