"""ETO on ALFWorld with Llama-3.1-8B and its authors' settings."""

from ml_collections import ConfigDict

from jaxplan.methods.eto.config import eto_config
from jaxplan.pipeline.agent_config import for_accelerators


def get_config() -> ConfigDict:
    model = "meta-llama/Llama-3.1-8B-Instruct"
    return for_accelerators(eto_config(env="alfworld", model=model))
