"""KnowSelf from your own logs and handbook. It sizes itself to the job and the machine."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.default_config("knowself_logs", env="")
    config.train.update(schedule="linear", warmup=0.05, checkpoint_every=100, keep_checkpoints=1)
    config.eval.concurrency = 32
    return config
