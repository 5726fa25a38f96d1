"""The paper's settings for Llama-3.1-8B, on the 70B model. It needs `teacher.url`."""

from ml_collections import ConfigDict

from jaxplan.methods.knowself.config import large_knowself_config


def get_config() -> ConfigDict:
    config = large_knowself_config(env="alfworld", model="meta-llama/Llama-3.1-70B-Instruct")
    # A batch of 8 fills at most 8 rows, so further devices share out the work within a row.
    config.mesh.tensor = 8
    config.eval.concurrency = 16
    return config
