"""KnowAgent on ALFWorld with Llama-3.1-8B and its authors' settings."""

from ml_collections import ConfigDict

from jaxplan.methods.knowagent.config import knowagent_config
from jaxplan.pipeline.agent_config import for_accelerators


def get_config() -> ConfigDict:
    model = "meta-llama/Llama-3.1-8B-Instruct"
    return for_accelerators(knowagent_config(env="alfworld", model=model))
