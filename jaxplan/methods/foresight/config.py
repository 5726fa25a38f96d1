"""The configs of the foresight study, and of training an agent to simulate."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.methods.foresight.training_data import CALLS
from jaxplan.pipeline.agent_config import agent_config, for_a_tiny_model
from jaxplan.pipeline.config import PAPER_RPO, base_config, stage_section

GRIDS = "frozenlake+sokoban"


def study_config(*, env: str) -> ConfigDict:
    """For a model that follows instructions, behind a server or at `model.source`."""
    config = base_config()
    config.recipe, config.env, config.model.source = "foresight_study", env, placeholder(str)
    config.endpoint.url, config.eval.splits = placeholder(str), placeholder(tuple)
    config.study = {"method": "foresight", "runs": ("normal", "forced", "loop", "hypotheses")}
    config.agent.update(prefill=False, afresh=False)
    return config.lock()


def foresight_config(*, env: str, model: str) -> ConfigDict:
    config = agent_config("foresight", env=env, model=model)
    config.eval.splits, config.world.calls = ("test",), CALLS
    config.expert.update(tasks=4000)
    config.expert.warm_share = 0.5
    config.foresight = {
        "whole_share": 1.0,
        "tries": 4,
        "follow_rate": 0.5,
        "pair_tasks": placeholder(int),
        "noises": (0.05, 0.15, 0.5),
        "world_tasks": 0,
        "world_episodes": placeholder(int),
    }
    config.stage2 = stage_section(**PAPER_RPO)
    return config.lock()


def tiny_foresight_config(*, env: str) -> ConfigDict:
    config = for_a_tiny_model(foresight_config(env=env, model="tiny"))
    config.expert.update(tasks=50_000, warm_share=0.92)
    config.foresight.update(whole_share=0.06, pair_tasks=1500, world_tasks=1000, world_episodes=60)
    config.warm.update(learning_rate=3e-3, epochs=1.0, batch_size=32)
    config.train.update(learning_rate=1.5e-3, epochs=1.0, batch_size=16, observation_weight=0.0)
    config.stage2.update(optimizer="adamw", learning_rate=1e-5, schedule="linear", batch_size=16)
    # Only a lost agent that simulates at every step gets further, and it takes most of the time.
    config.eval.max_tokens, config.model.context = 64, 2560
    return config
