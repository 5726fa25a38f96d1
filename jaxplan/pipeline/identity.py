"""What makes two runs the same run: their command, their config and the hashes of their data."""

import difflib
import json
import re
from typing import Any

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.pipeline.overrides import flatten
from jaxplan.pipeline.unused_keys import unused_keys

_HASH, _HASH_SHOWN, _MOST_LINES = re.compile(r"[0-9a-f]{64}"), 12, 20
_OF_A_CLIENT = ("key_variable", "concurrency", "timeout", "retries", "budget", "thinking_tokens")
# These change how the work is laid out or saved, and never what comes of it.
_MAY_CHANGE = (
    *("config.mesh.", "config.model.remat", "config.eval.concurrency"),
    *("config.eval.step_timeout", "config.eval.max_errors"),
    *("config.train.row_tokens", "config.train.rows_per_device", "config.train.checkpoint_every"),
    *("config.model.attention", "config.train.keep_checkpoints", "config.train.profile"),
    *(
        "config.data.tfds",
        "config.tools.key_variable",
        "config.tools.timeout",
        "config.synworld.compare",
    ),
    *(
        f"config.{server}.{key}"
        for server in ("endpoint", "teacher", "world")
        for key in _OF_A_CLIENT
    ),
)
# A server may move if its model is named. Otherwise only its URL says which model it is.
_SERVED_MODELS = {
    "config.teacher.url": "config.teacher.model",
    "config.endpoint.url": "config.endpoint.model",
    "command.endpoint": "config.endpoint.model",
}
# A key that is newer than a workdir goes here, with the value that such a workdir ran with.
_UNSTATED = {
    "config.lora.rank": None,
    "config.data.field": None,
    "config.tiny.words": 4096,
    "config.train.table_rate": 1.0,
    "config.expert.practice": 0.0,
    "config.expert.data": None,
    "config.knowself.rules": None,
    "config.knowself.experts_notes": False,
    "config.knowself.rounds": 1,
    "config.knowself.round_tasks": None,
    "config.world.mode": "invisible",
    "config.knowself.help": "both",
    "config.knowself.aware_share": 1.0,
    "config.knowself.base": True,
    "config.expert.task_types": None,
    "config.eval.task_types": None,
    "config.agent.knowledge_bias": 0.0,
    "config.agent.knowledge_rate": None,
}


def settings_of(identity: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, as JSON gives them back, and without those that change no result."""
    stored = dict(flatten(json.loads(json.dumps(identity))))
    for url, model in _SERVED_MODELS.items():
        if stored.get(url) and stored.get(model):
            stored[url] = "a server"
    return {key: value for key, value in stored.items() if not key.startswith(_MAY_CHANGE)}


def stored_settings(description: dict[str, Any]) -> dict[str, Any]:
    """The same, for the content of a workdir's `config.json`."""
    return _UNSTATED | settings_of({key: description[key] for key in ("command", "config", "data")})


def differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A key that only one side has came with another release, or with another command."""
    return sorted(key for key in old.keys() & new.keys() if old[key] != new[key])


def require_same(old: dict[str, Any], identity: dict[str, Any], config_file: epath.Path) -> None:
    """Raises an error that shows how `identity` differs from a workdir's settings, if it does."""
    new, command = settings_of(identity), identity.get("command", {"name": "run"})
    # An earlier release took keys that it then ignored, and they must be dropped to resume.
    model, config = identity.get("data", {}).get("model"), dict(flatten(identity["config"]))
    options = {name: command.get(name) for name in ("endpoint", "method")}
    for key in unused_keys(config, command["name"], model=model, **options):
        new.pop(f"config.{key}", None)
    if not (changed := differing(old, new)):
        return
    is_the_model = any(re.match(r"data\..*(model|template|weights)", key) for key in changed)
    lines = [f"{config_file.parent} holds a different run{', on another model' * is_the_model}."]
    for key in changed:
        lines += (f"  {line}" for line in _shown(key.removeprefix("config."), old[key], new[key]))
    if any(key.startswith("data.") for key in changed):
        lines.append("Put back what it ran on to resume it, or give a new --workdir.")
    else:
        lines.append("Repeat its command to resume it, or give a new --workdir.")
    if all(key in _SERVED_MODELS and old[key] and new[key] for key in changed):
        lines.append(f"If only the server has moved, write its URL in {config_file}.")
    raise InputError("\n".join(lines))


def _shown(key: str, old: object, new: object) -> list[str]:
    was, now = str(old), str(new)
    if _HASH.fullmatch(was) and _HASH.fullmatch(now):
        hashes = f"was {was[:_HASH_SHOWN]}, now {now[:_HASH_SHOWN]}"
        return [f"{key}: its content has changed (the hash {hashes})"]
    if "\n" in was + now:
        lines = list(difflib.unified_diff(was.split("\n"), now.split("\n"), n=0, lineterm=""))
        return [f"{key}: these lines have changed", *(f"  {x}" for x in lines[2:][:_MOST_LINES])]
    return [f"{key}: was {old!r}, now {new!r}"]
