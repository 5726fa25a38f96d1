"""KnowSelf on ALFWorld with Gemma-2-2B and the paper's settings. It needs `teacher.url`."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import large_knowself_config


def get_config() -> ConfigDict:
    return large_knowself_config(env="alfworld", model="google/gemma-2-2b-it")
