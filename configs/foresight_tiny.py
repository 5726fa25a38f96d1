"""A tiny model learns when to simulate, on FrozenLake and Sokoban, from scratch on a CPU."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.default_config("foresight", env="frozenlake+sokoban", model="tiny")
    config.eval.splits = ("test",)
    return config
