"""RL with a price on help. The argument is the tiny recipe whose agent it continues."""

from ml_collections import ConfigDict

import jaxplan


def get_config(start: str) -> ConfigDict:
    first = jaxplan.recipe_config(start)
    config = jaxplan.default_config("rl", env=first.env, model="tiny")
    config.rl.update(start=start, method=first.recipe)
    config.eval.update(splits=first.eval.splits, max_tokens=first.eval.max_tokens)
    if first.recipe == "foresight":
        config.world.update(mode="normal", calls=first.world.calls)
        config.rl.update(prices=(0.05, 0.0, 0.2, 1.0), max_steps=10)
        config.train.learning_rate = 2e-4
    if start == "textcraft_tiny":  # Its warm start can read an entry, but seldom asks for one.
        config.rl.update(start_stage="warm", step_weight=1.0, prices=(0.05,), max_steps=16)
        config.rl.update(rounds=24, tasks=32)
        config.train.row_tokens = first.train.row_tokens
    return config
