"""A tiny model learns when to simulate, on FrozenLake and Sokoban, from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.foresight.config import GRIDS, tiny_foresight_config


def get_config() -> ConfigDict:
    return tiny_foresight_config(env=GRIDS)
