"""RL on the agent of `foresight_tiny`, at several prices for a simulation."""

from ml_collections import ConfigDict

from jaxplan.methods.foresight.config import GRIDS
from jaxplan.methods.foresight.training_data import CALLS
from jaxplan.methods.rl.config import tiny_rl_config


def get_config() -> ConfigDict:
    config = tiny_rl_config(env=GRIDS, method="foresight", splits=("test",), start="foresight_tiny")
    config.world.update(mode="normal", calls=CALLS)
    config.eval.max_tokens, config.train.learning_rate = 64, 2e-4
    config.rl.update(prices=(0.05, 0.0, 0.2, 1.0), max_steps=10)
    return config
