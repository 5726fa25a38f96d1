"""SynWorld with the agent behind --endpoint. The argument is the environment of the tools."""

from ml_collections import ConfigDict

import jaxplan


def get_config(env: str = "tools") -> ConfigDict:
    config = jaxplan.default_config("synworld", env=env)
    if env == "tools":  # A user's own tools are few.
        config.synworld.update(scenarios=30, held_out=10, iterations=9)
    return config
