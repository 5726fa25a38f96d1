"""Any method on the same 600 ALFWorld games, with a tiny model. The argument is the method."""

from ml_collections import ConfigDict

import jaxplan


def get_config(method: str) -> ConfigDict:
    config = jaxplan.default_config(method, env="alfworld", model="tiny")
    config.expert.tasks, config.warm.epochs = 600, 3.0  # With twice the games, SFT wins nearly all.
    config.eval.splits = ("valid_seen", "valid_unseen")
    if "tuning_split" in config.eval:
        config.eval.tuning_split = "valid_seen"
    if method == "knowself":
        # The warm start and stage 1 each get half of the games, so they pass over them more often.
        config.warm.epochs, config.train.epochs = 6.0, 4.0
    if method in ("eto", "knowagent"):
        config.eval.exploration_steps = 15
    if method == "knowagent":
        config.knowagent.tasks = 1000
    return config
