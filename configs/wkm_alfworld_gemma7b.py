"""WKM on ALFWorld with Gemma-7B and the paper's settings."""

from ml_collections import ConfigDict

from jaxplan.methods.wkm.config import wkm_config
from jaxplan.pipeline.agent_config import for_accelerators


def get_config() -> ConfigDict:
    config = for_accelerators(wkm_config(env="alfworld", model="google/gemma-1.1-7b-it"))
    config.eval.concurrency = 16  # Its KV cache is 3.5 times Mistral's.
    return config
