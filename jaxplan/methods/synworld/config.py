"""The config of the SynWorld recipe: the paper's settings, and those for a tiny model."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.pipeline.agent_config import from_scratch
from jaxplan.pipeline.config import base_config


def synworld_config(*, env: str) -> ConfigDict:
    """The agent is behind `endpoint.url`, or is `model.source`."""
    config = base_config()
    config.recipe, config.env, config.eval.splits = "synworld", env, ("test",)
    config.model.source, config.endpoint.url = placeholder(str), placeholder(str)
    config.eval.concurrency = 16
    config.synworld = {
        "writer": "llm",
        "scenarios": 200,
        "held_out": 20,
        "similarity": "rouge",
        "threshold": 0.6,
        "iterations": 15,
        "width": 3,
        "exploration": 0.1,
        "edited_tools": 20,
        "draft_rounds": 3,
        "compare": ("none",),
        "practice": 0,
    }
    return config.lock()


def tiny_synworld_config() -> ConfigDict:
    config = from_scratch(synworld_config(env="office"))
    config.model.source, config.model.context = "tiny", 2048
    config.synworld.update(
        writer="induced", scenarios=60, practice=11_000, compare=("self_refine",)
    )
    config.train.update(learning_rate=4e-3, epochs=1.0, observation_weight=0.0)
    config.eval.update(concurrency=64, max_tokens=64)
    return config
