"""The config that the recipes share, and its forms for each size of model and each environment."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.pipeline.config import base_config, stage_section

# For each environment the splits that are reported, and the one that settings are chosen on.
_SPLITS = {
    "webshop": (("test",), "train"),
    "webshop-small": (("valid", "test"), "valid"),
    "scienceworld": (("dev", "test"), "dev"),
    "hotpotqa": (("easy", "medium", "hard"), "train"),
}
_SEEN_AND_UNSEEN = (("valid_seen", "valid_unseen"), "valid_seen")


def agent_config(recipe: str, *, env: str, model: str) -> ConfigDict:
    config = base_config()
    config.recipe, config.env, config.model.source = recipe, env, model
    config.eval.splits = _SEEN_AND_UNSEEN[0]
    config.expert = {"tasks": placeholder(int), "practice": 0.0, "data": placeholder(str)}
    config.expert.task_types, config.eval.task_types = placeholder(tuple), placeholder(tuple)
    config.data.tfds = False
    config.warm = stage_section()
    return config


def tuned_config(recipe: str, *, env: str, model: str) -> ConfigDict:
    """For a recipe that chooses a setting by playing."""
    config = agent_config(recipe, env=env, model=model)
    config.eval.splits, config.eval.tuning_split = _SPLITS.get(env, _SEEN_AND_UNSEEN)
    config.eval.tuning_episodes, config.eval.exploration_steps = 140, placeholder(int)
    return config


def for_accelerators(config: ConfigDict) -> ConfigDict:
    # The papers cut examples at 4,096 tokens. Ours are never cut, and 40 steps need more.
    config.model.update(context=8192, remat="full")
    config.eval.concurrency, config.data.tfds = 32, True
    return config


def from_scratch(config: ConfigDict) -> ConfigDict:
    """A million parameters from scratch, on a CPU."""
    config.mesh.update(data=-1, fsdp=1, cpu_devices=2)
    config.train.update(optimizer="muon", schedule="linear", warmup=0.03, weight_decay=0.05)
    config.train.update(learning_rate=3e-3, epochs=2.0, batch_size=8, observation_weight=0.1)
    config.eval.max_tokens = 96
    return config


def for_a_tiny_model(config: ConfigDict) -> ConfigDict:
    """From scratch, by way of a warm start."""
    config.warm.update(learning_rate=4e-3, epochs=2.0, batch_size=None)
    return from_scratch(config)


def on_few_games(config: ConfigDict) -> ConfigDict:
    """The budget at which tiny models are compared. With twice the games, SFT wins nearly all."""
    config.expert.update(tasks=600, practice=0.0)
    config.warm.epochs = 3.0
    return config
