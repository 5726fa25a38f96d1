"""WKM on ScienceWorld with Llama-3-8B and the paper's settings."""

from ml_collections import ConfigDict

from jaxplan.methods.wkm.config import wkm_config
from jaxplan.pipeline.agent_config import for_accelerators


def get_config() -> ConfigDict:
    return for_accelerators(
        wkm_config(env="scienceworld", model="meta-llama/Meta-Llama-3-8B-Instruct")
    )
