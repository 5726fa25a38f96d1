"""SynWorld on the built-in office tools, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

from jaxplan.methods.synworld.config import tiny_synworld_config


def get_config() -> ConfigDict:
    return tiny_synworld_config()
