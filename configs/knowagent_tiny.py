"""KnowAgent on the official ALFWorld games, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.recipes.agent_config import on_few_games
from jaxplan.recipes.knowagent.config import tiny_knowagent_config


def get_config() -> ConfigDict:
    config = on_few_games(tiny_knowagent_config(env="alfworld"))
    config.knowagent.tasks, config.eval.exploration_steps = 1000, 15
    return config
