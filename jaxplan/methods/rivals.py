"""Another method's cell in a study, on the model, tasks and budget of a KnowSelf recipe."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxplan import default_config
from jaxplan.pipeline.sections import MeshConfig, ModelConfig

_PROMPTED = ("react", "reflexion", "expel")
_SHARED = {
    "model": tuple(ModelConfig.model_fields),
    "mesh": tuple(MeshConfig.model_fields),
    "eval": ("episodes", "max_steps", "max_tokens", "concurrency", "task_types"),
}
_TEACHER = {"teacher": ("url", "model", "key_variable")}
_TRAINED = {"expert": ("tasks", "practice", "data", "task_types"), "data": ("tfds", "field")}


def rival_cell(method: str, config: ConfigDict) -> dict[str, Any]:
    """The method keeps its paper's settings, but for those that `config` has changed."""
    splits = config.eval.splits
    same = {"env": config.env, "eval.splits": splits[-1:]} | _copied(config, _SHARED)
    same |= _copied(config, _TEACHER) if config.teacher.url else {}
    if method in _PROMPTED:
        return {"recipe": "prompted", "config": same | {"prompted.method": method}}
    same |= _copied(config, _TRAINED) | _training(method, config)
    same["eval.tuning_split"] = splits[0] if splits[1:] else "train"
    if method == "knowagent":
        same |= _for_knowagent(config)
    if method == "wkm":
        same |= _for_wkm(config, same)
    return {"recipe": f"{method}_alfworld_llama8b", "config": same}


def _training(method: str, config: ConfigDict) -> dict[str, Any]:
    """A learning rate is scaled and not copied, since an adapter needs a higher one."""
    usual, own = default_config("knowself", env=config.env), default_config(method, env=config.env)
    scale = own.train.learning_rate / usual.train.learning_rate
    return {
        f"{section}.{key}": value * scale if key == "learning_rate" else value
        for section in ("train", "warm")
        for key, value in config[section].items()
        if value != usual[section][key]
    }


def _for_wkm(config: ConfigDict, same: Mapping[str, Any]) -> dict[str, Any]:
    """Its adapters learn the expert's episodes from the start, as a warm start does."""
    warm = {key.replace("warm.", "train."): same[key] for key in same if key.startswith("warm.")}
    return warm | ({} if config.knowself.writer == "llm" else {"wkm.writer": "induced"})


def _for_knowagent(config: ConfigDict) -> dict[str, Any]:
    has_graphs = config.env.startswith(("alfworld", "house", "hotpotqa"))
    # Each of its turns repeats the path so far, so a short limit would cut it off.
    longest = max(
        config.eval.max_tokens, default_config("knowagent", env=config.env).eval.max_tokens
    )
    own = {
        "knowagent.knowledge": "written" if has_graphs else "induced",
        "knowagent.tasks": config.expert.tasks,
        "eval.max_tokens": longest,
    }
    if config.expert.warm_share:  # The warm start takes the place of the worked examples.
        own |= {"knowagent.warm_start": True, "agent.examples": 0}
    return own


def _copied(config: ConfigDict, keys: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    return {f"{name}.{key}": config[name][key] for name, own in keys.items() for key in own}
