"""The config of the KnowSelf recipe: the paper's settings, for large models and tiny ones."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.recipes.config import PAPER_RPO, base_config, stage_section


def knowself_config(*, env: str, model: str) -> ConfigDict:
    """The paper's settings, for a `model` that follows instructions and a teacher at a URL."""
    config = base_config()
    config.recipe, config.env, config.model.source = "knowself", env, model
    config.eval.splits = ("valid_seen", "valid_unseen")
    config.expert = {"tasks": placeholder(int), "practice": 0.0, "warm_share": 0.0}
    config.expert.data = placeholder(str)
    config.data.tfds = False
    config.knowself = {
        "rethink": "llm",
        "writer": "llm",
        "selector": "llm",
        "second_tries": 1,
        "exact_match": True,
        "follow_rate": 0.0,
        "slip_rate": 0.0,
        "passes": 1,
        "score_attempt": True,
        "score_rule": True,
        "cases_per_type": 6,
        "max_rules": 24,
        "rounds": 1,
        "round_tasks": placeholder(int),
        "control": False,
        "rules": placeholder(str),
    }
    config.warm = stage_section()
    config.stage2 = stage_section(**PAPER_RPO)
    config.lens = {"episodes": 140}
    return config.lock()


def large_knowself_config(*, env: str, model: str) -> ConfigDict:
    """The paper's settings, laid out for accelerators."""
    config = knowself_config(env=env, model=model)
    # The paper cuts examples at 4,096 tokens. Ours are never cut, and 40 steps need more.
    config.model.update(context=8192, remat="full")
    config.eval.concurrency, config.data.tfds = 32, True
    return config


def tiny_knowself_config(*, env: str) -> ConfigDict:
    """A model of a million parameters from scratch, with the parts that need no LLM."""
    config = knowself_config(env=env, model="tiny")
    config.mesh.update(data=-1, fsdp=1, cpu_devices=2)
    config.expert.warm_share = 0.5
    config.knowself.update(rethink="resample", writer="induced", selector="trained")
    config.knowself.update(exact_match=False, score_attempt=False, score_rule=False)
    config.knowself.update(second_tries=6, follow_rate=0.5, slip_rate=0.2, cases_per_type=12)
    config.train.update(optimizer="muon", schedule="linear", warmup=0.03, weight_decay=0.05)
    config.train.update(learning_rate=3e-3, epochs=2.0, observation_weight=0.1)
    config.warm.update(learning_rate=4e-3, epochs=2.0)
    config.stage2.update(optimizer="adamw", learning_rate=1e-5, schedule="linear", batch_size=8)
    config.eval.max_tokens = 96
    return config


def for_webshop(config: ConfigDict) -> ConfigDict:
    """The paper learns from 20 failures there, ten for each of our two task types."""
    config.eval.splits = ("test",)
    config.knowself.update(cases_per_type=10, max_rules=10)
    return config
