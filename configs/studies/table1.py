"""Table 1 of KnowSelf's paper: seven methods on the model and environment of a KnowSelf recipe."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

import jaxplan

_TITLES = {"knowself": "KnowSelf", "react": "ReAct", "reflexion": "Reflexion", "expel": "ExpeL"}
_TITLES |= {"eto": "ETO", "knowagent": "KnowAgent", "wkm": "WKM"}
_ORDER = ("react", "reflexion", "expel", "eto", "knowagent", "wkm", "knowself")
_LLAMA, _GEMMA = "meta-llama/Llama-3.1-8B-Instruct", "google/gemma-2-2b-it"
# Qiao et al. 2025, Table 1, in the order above, and then KnowSelf's Know%.
_PAPER = {
    ("alfworld", _LLAMA): (27.61, 51.49, 41.04, 78.36, 75.37, 77.61, 84.33, 15.01),
    ("alfworld", _GEMMA): (8.96, 17.16, 4.48, 71.64, 73.88, 76.12, 79.85, 26.41),
    ("webshop", _LLAMA): (None, 60.60, 49.58, 63.93, 61.82, None, 67.14, 17.12),
    ("webshop", _GEMMA): (None, 21.63, 16.05, 61.78, 60.05, None, 63.65, 21.73),
}
_SHARED = {
    "model": ("source", "dtype", "context", "default_system", "remat", "attention"),
    "mesh": ("data", "fsdp", "tensor", "cpu_devices"),
    "eval": ("episodes", "max_steps", "max_tokens", "concurrency", "task_types"),
}
_TEACHER = {"teacher": ("url", "model", "key_variable")}
_TRAINED = {"expert": ("tasks", "practice", "data", "task_types"), "data": ("tfds", "field")}


def get_cells(config: ConfigDict) -> dict[str, Any]:
    if config.recipe != "knowself" or config.model.source == "tiny" or not config.eval.splits:
        raise jaxplan.InputError(
            "Give --recipe a KnowSelf recipe with a pretrained model and with eval.splits, such as "
            "alfworld_llama8b or alfworld_smollm2."
        )
    *paper, know = _PAPER.get((config.env, config.model.source), [None] * (len(_ORDER) + 1))
    split, cells = config.eval.splits[-1], dict[str, Any]()
    for method, figure in zip(_ORDER, paper, strict=True):
        cells[method] = _cell(method, config) | {
            "headline": {"title": _TITLES[method], "run": method, "split": split, "paper": figure},
            "stages": [f"eval_{method}"],
        }
    cells["knowself"]["headline"]["paper_know"] = know
    return cells


def _cell(method: str, config: ConfigDict) -> dict[str, Any]:
    splits = config.eval.splits
    if method == "knowself":
        return {"config": {"eval.splits": splits[-1:], "lens.split": splits[0]}}
    same = {"env": config.env, "eval.splits": splits[-1:]} | _copied(config, _SHARED)
    same |= _copied(config, _TEACHER) if config.teacher.url else {}
    if method in _ORDER[:3]:
        return {"recipe": "prompted", "config": same | {"prompted.method": method}}
    # Each method has its paper's settings, but for those that the recipe has changed for its model.
    usual = jaxplan.default_config("knowself", env=config.env).train
    same |= {f"train.{key}": value for key, value in config.train.items() if value != usual[key]}
    same |= _copied(config, _TRAINED) | {"eval.tuning_split": splits[0] if splits[1:] else "train"}
    if method == "knowagent":
        has_graphs = config.env.startswith(("alfworld", "house", "hotpotqa"))
        same["knowagent.knowledge"] = "written" if has_graphs else "induced"
        same["knowagent.warm_start"] = bool(config.expert.warm_share)
    if method == "wkm" and config.knowself.writer != "llm":
        same["wkm.writer"] = "induced"
    return {"recipe": f"{method}_alfworld_llama8b", "config": same}


def _copied(config: ConfigDict, keys: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    return {f"{name}.{key}": config[name][key] for name, own in keys.items() for key in own}
