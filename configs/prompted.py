"""A method that only prompts, on your model or on a served one."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    return jaxplan.default_config("prompted", env="alfworld")
