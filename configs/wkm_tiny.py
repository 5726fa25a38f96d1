"""WKM on the official ALFWorld games, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.wkm.config import tiny_wkm_config
from jaxplan.pipeline.agent_config import on_few_games


def get_config() -> ConfigDict:
    return on_few_games(tiny_wkm_config(env="alfworld"))
