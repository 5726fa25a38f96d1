"""SynWorld on the built-in office tools, with a tiny model trained from scratch on a CPU."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    return jaxplan.default_config("synworld", env="office", model="tiny")
