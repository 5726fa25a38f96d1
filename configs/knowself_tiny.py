"""KnowSelf on the few games that `wkm_tiny`, `knowagent_tiny` and `eto_tiny` get."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import tiny_knowself_config
from jaxplan.pipeline.agent_config import on_few_games


def get_config() -> ConfigDict:
    config = on_few_games(tiny_knowself_config(env="alfworld"))
    # The warm start and stage 1 each get half of the games, so they pass over them twice as often.
    config.warm.epochs, config.train.epochs = 6.0, 4.0
    return config
