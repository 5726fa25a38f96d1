"""The foresight study on the four control tasks, for a vision model behind --endpoint."""

from ml_collections import ConfigDict

from jaxplan.methods.foresight.config import study_config


def get_config() -> ConfigDict:
    return study_config(env="frozenlake-image+sokoban-image+navigation-image+tabletop-image")
