"""KnowAgent on the official ALFWorld games, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.knowagent.config import tiny_knowagent_config
from jaxplan.pipeline.agent_config import on_few_games


def get_config() -> ConfigDict:
    config = on_few_games(tiny_knowagent_config(env="alfworld"))
    config.knowagent.tasks, config.eval.exploration_steps = 1000, 15
    return config
