"""The config of the WKM recipe: the paper's settings, and those for a tiny model."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxplan.model.architecture import PROJECTIONS
from jaxplan.pipeline.agent_config import for_a_tiny_model, tuned_config
from jaxplan.pipeline.config import stage_section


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
