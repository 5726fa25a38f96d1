"""Which config keys a run would ignore, so that setting one is an error and not a silent no-op."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxplan.methods import METHODS

Settings = Mapping[str, Any]
_Idle = tuple[tuple[str, ...], str]  # How the unused keys start, and why they are unused

# Every command takes these, so that one machine's flags serve for all.
_ALWAYS = ("seed", "model.", "mesh.", "train.row_tokens", "train.rows_per_device")
_TRAINING = ("lora.", "tiny.", "train.", "data.")
_READ_BY = {
    "sft": _TRAINING,
    "rpo": (*_TRAINING, "rpo."),
    "score": ("data.",),
    "eval": ("eval.", "agent.", "world.", "tools.", "endpoint.", "teacher."),
    "data": ("data.", "tiny.words", "train.batch_size", "train.shuffle"),
    "export": (),
    "lens": (),
}
# A user's own recipe is not listed, and may read any key.
_NOT_READ_BY = {
    "knowself": ("tools.", "world."),
    "eto": ("tools.", "world."),
    "wkm": ("tools.", "world.", "rpo."),
    "knowagent": ("tools.", "world.", "rpo."),
    "synworld": ("world.", "rpo."),
    "foresight": ("tools.",),
    "foresight_study": ("tools.", "rpo."),
    "rl": ("tools.", "rpo.", "tiny."),
}
# Options of one family of methods, whose names all start with the family's.
_FAMILIES = {
    "agent.knowledge_bias": "knowself",
    "agent.knowledge_rate": "knowself",
    "agent.gamma": "wkm",
    "agent.knowledge_model": "wkm",
    "agent.simulation_rate": "foresight",
    "agent.hypotheses": "foresight",
    "agent.prefill": "foresight",
    "agent.afresh": "foresight",
}
_WITHOUT_KNOWLEDGE = ("plain", "react", "reflexion", "foresight")
# These turn their section on, so they are read even when the rest of it is not.
_SWITCHES = ("world.mode", "teacher.url", "endpoint.url")


def unused_keys(
    settings: Settings,
    command: str,
    *,
    model: str | None = None,
    endpoint: str | None = None,
    method: str | None = None,
) -> dict[str, str]:
    """Each dotted key that has no effect, with its reason and fix. Recipes are "run"."""
    unused = {}
    if command in _READ_BY:
        others = (key for key in settings if not key.startswith(_ALWAYS + _READ_BY[command]))
        unused = dict.fromkeys(others, f"`jaxplan {command}` doesn't read it. Drop it.")
    given = {"model.source": model, "endpoint.url": endpoint, **settings}
    for prefixes, reason in (*_idle_sections(given, command), *_idle_options(given, method)):
        for key in settings.keys() - _SWITCHES:
            if key.startswith(prefixes) and not key.startswith(_ALWAYS):
                unused.setdefault(key, reason)
    return unused


def _idle_sections(settings: Settings, command: str) -> Iterator[_Idle]:
    recipe, source = settings.get("recipe", ""), settings["model.source"]
    yield _NOT_READ_BY.get(recipe, ()), f"the recipe {recipe} doesn't read it. Drop it."
    if recipe == "foresight_study" or (recipe == "synworld" and source != "tiny"):
        yield _TRAINING, "this run trains no model. Drop it."
    if not settings.get("lora.rank"):
        yield ("lora.alpha", "lora.targets"), "no adapter is added. Set lora.rank, or drop it."
    if source and source != "tiny":
        yield ("tiny.",), f"it shapes a new tiny model, and the model is {source}. Drop it."
    if not settings.get("teacher.url"):
        yield ("teacher.",), "there is no teacher. Set teacher.url, or drop it."
    if not settings["endpoint.url"]:
        yield ("endpoint.",), "no server plays. Give --endpoint, or drop it."
    if command == "eval" and settings.get("world.mode") == "invisible":
        yield ("world.",), "no world model is lent. Set world.mode=normal or forced, or drop it."
    if settings.get("train.loss"):
        yield ("rpo.",), "train.loss replaces RPO's loss. Drop one of them."
    if command == "rpo":
        yield ("train.observation_weight",), "only the assistant's turns of a pair count. Drop it."


def _idle_options(settings: Settings, method: str | None) -> Iterator[_Idle]:
    """A recipe's method is its own name, unless it has a key for one. A user's may read any."""
    method = method or settings.get("rl.method") or settings.get("recipe")
    if method not in (*METHODS, "eto"):
        return
    reason = f"the method {method} doesn't read it. Drop it."
    yield tuple(key for key, family in _FAMILIES.items() if not method.startswith(family)), reason
    if method == "knowself_prompted":
        yield ("agent.knowledge_",), reason
    if method.startswith(_WITHOUT_KNOWLEDGE):
        yield ("eval.knowledge",), reason
