"""The config of the KnowAgent recipe: the paper's settings, and those for a tiny model."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.pipeline.agent_config import for_a_tiny_model, tuned_config


def knowagent_config(*, env: str, model: str) -> ConfigDict:
    config = tuned_config("knowagent", env=env, model=model)
    config.knowagent = {"knowledge": "written", "warm_start": False, "tasks": placeholder(int)}
    config.knowagent.rounds, config.knowagent.min_gain = 3, 0.01
    config.lora.rank = 8
    config.train.update(learning_rate=1e-4, epochs=5.0)
    return config.lock()


def tiny_knowagent_config(*, env: str) -> ConfigDict:
    config = for_a_tiny_model(knowagent_config(env=env, model="tiny"))
    config.knowagent.warm_start, config.agent.examples, config.lora.rank = True, 0, None
    config.train.update(learning_rate=2e-3, epochs=1.0)
    config.eval.max_tokens = 160
    return config
