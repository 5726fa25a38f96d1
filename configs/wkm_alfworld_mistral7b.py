"""WKM on ALFWorld with Mistral-7B and the paper's settings."""

from ml_collections import ConfigDict

from jaxplan.methods.wkm.config import wkm_config
from jaxplan.pipeline.agent_config import for_accelerators


def get_config() -> ConfigDict:
    return for_accelerators(wkm_config(env="alfworld", model="mistralai/Mistral-7B-Instruct-v0.2"))
