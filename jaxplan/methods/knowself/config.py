"""The config of the KnowSelf recipe: the paper's settings, for large models and tiny ones."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.pipeline.agent_config import agent_config, for_a_tiny_model, for_accelerators
from jaxplan.pipeline.config import PAPER_RPO, stage_section


def knowself_config(*, env: str, model: str) -> ConfigDict:
    """The paper's settings, for a `model` that follows instructions and a teacher at a URL."""
    config = agent_config("knowself", env=env, model=model)
    config.expert.warm_share = 0.0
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
        "help": "both",
        "aware_share": 1.0,
        "base": True,
        "control": False,
        "random_control": False,
        "rules": placeholder(str),
        "experts_notes": False,
    }
    config.stage1, config.stage2 = stage_section(), stage_section(**PAPER_RPO)
    config.lens = {"episodes": 140, "awareness": False}
    return config.lock()


def large_knowself_config(*, env: str, model: str) -> ConfigDict:
    """The paper's settings, laid out for accelerators."""
    return for_accelerators(knowself_config(env=env, model=model))


def tiny_knowself_config(*, env: str) -> ConfigDict:
    """A model of a million parameters from scratch, with the parts that need no LLM."""
    config = for_a_tiny_model(knowself_config(env=env, model="tiny"))
    config.expert.warm_share = 0.5
    config.knowself.update(rethink="resample", writer="induced", selector="trained")
    config.knowself.update(exact_match=False, score_attempt=False, score_rule=False)
    config.knowself.update(second_tries=6, follow_rate=0.5, slip_rate=0.2, cases_per_type=12)
    config.stage2.update(optimizer="adamw", learning_rate=1e-5, schedule="linear", batch_size=8)
    return config


def for_webshop(config: ConfigDict) -> ConfigDict:
    """The paper learns from 20 failures there, ten for each of our two task types."""
    config.eval.splits = ("test",)
    config.knowself.update(cases_per_type=10, max_rules=10)
    return config
