"""SynWorld on your own tools, at tools.source, with the agent behind --endpoint."""

from ml_collections import ConfigDict

from jaxplan.methods.synworld.config import synworld_config


def get_config() -> ConfigDict:
    config = synworld_config(env="tools")
    config.synworld.update(scenarios=30, held_out=10, iterations=9)
    return config
