"""SynWorld on HotpotQA's search, with the agent behind --endpoint."""

from ml_collections import ConfigDict

from jaxplan.methods.synworld.config import synworld_config


def get_config() -> ConfigDict:
    return synworld_config(env="hotpotqa-tool")
