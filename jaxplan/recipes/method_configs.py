"""The configs of WKM, KnowAgent and ETO: the papers' settings, and those for a tiny model."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.model.architecture import PROJECTIONS
from jaxplan.recipes.agent_config import for_a_tiny_model, tuned_config
from jaxplan.recipes.config import stage_section


def wkm_config(*, env: str, model: str) -> ConfigDict:
    config = tuned_config("wkm", env=env, model=model)
    config.wkm = {"writer": "llm", "retrieved": 0.08, "gammas": (0.0, 0.2, 0.4, 0.6, 0.8)}
    config.wkm.tasks = placeholder(int)
    config.knowledge_model = stage_section()
    config.lora.update(rank=8, targets=("query", "value"))
    config.train.update(learning_rate=1e-4, batch_size=32)
    return config.lock()


def tiny_wkm_config(*, env: str) -> ConfigDict:
    config = for_a_tiny_model(wkm_config(env=env, model="tiny"))
    config.wkm.update(writer="induced", retrieved=0.01, gammas=(0.3, 0.5, 0.7, 0.8, 0.9))
    config.knowledge_model.update(learning_rate=1e-2, batch_size=4)
    config.lora.update(rank=16, targets=PROJECTIONS)
    return config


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
