"""KnowSelf on function calls: `synworld_tiny`'s agent learns to ask for its manual's notes."""

from ml_collections import ConfigDict

import jaxplan


def get_config() -> ConfigDict:
    config = jaxplan.default_config("knowself", env="office", model="tiny")
    config.model.source = "runs/synworld"
    config.knowself.rules = "runs/synworld/knowledge/manual.json"
    config.knowself.update(selector="tool", experts_notes=True)
    config.knowself.update(follow_rate=0.0, slip_rate=0.0, second_tries=0)
    config.expert.update(tasks=1200, warm_share=0.0)
    config.train.update(learning_rate=1e-3, observation_weight=0.0)
    config.eval.splits, config.lens.episodes = ("valid", "test"), 100
    return config
