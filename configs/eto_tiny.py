"""ETO on the official ALFWorld games, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.eto.config import tiny_eto_config
from jaxplan.pipeline.agent_config import on_few_games


def get_config() -> ConfigDict:
    config = on_few_games(tiny_eto_config(env="alfworld"))
    config.eval.exploration_steps = 15
    return config
