"""The foresight study on the four control tasks, for a vision model behind --endpoint."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    env = "frozenlake-image+sokoban-image+navigation-image+tabletop-image"
    config = jaxplan.default_config("foresight_study", env=env)
    config.agent.update(prefill=False, afresh=False)
    return config
