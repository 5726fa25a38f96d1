"""ETO on the official ALFWorld games, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.recipes.agent_config import on_few_games
from jaxplan.recipes.eto.config import tiny_eto_config


def get_config() -> ConfigDict:
    config = on_few_games(tiny_eto_config(env="alfworld"))
    config.eval.exploration_steps = 15
    return config
