"""The headline agent: `alfworld_tiny`'s KnowSelf, with no time spent on a baseline."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.recipe_config("alfworld_tiny")
    config.knowself.base = False
    return config
