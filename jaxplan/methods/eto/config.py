"""The config of the ETO recipe: the paper's settings, and those for a tiny model."""

from ml_collections import ConfigDict

from jaxplan.pipeline.agent_config import for_a_tiny_model, tuned_config
from jaxplan.pipeline.config import stage_section


def eto_config(*, env: str, model: str) -> ConfigDict:
    config = tuned_config("eto", env=env, model=model)
    config.eto = {"rounds": 3, "later_beta": 0.5, "later_learning_rate": 5e-7}
    config.dpo = stage_section(learning_rate=1e-6, batch_size=32)
    config.rpo.update(beta=0.1, alpha=0.0)
    config.train.batch_size = 64
    return config.lock()


def tiny_eto_config(*, env: str) -> ConfigDict:
    config = for_a_tiny_model(eto_config(env=env, model="tiny"))
    config.dpo.update(optimizer="adamw", learning_rate=2e-5, batch_size=8, epochs=3.0)
    config.eto.later_learning_rate = 1e-5
    return config
