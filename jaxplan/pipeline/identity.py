"""What makes two runs the same run: their command, their config and the hashes of their data."""

import contextlib
import difflib
import json
import re
from typing import Any

from etils import epath

from jaxplan.core.config import flatten
from jaxplan.core.errors import InputError
from jaxplan.pipeline.config import Config

# All that decides what comes of a run, by dotted key.
Identity = dict[str, Any]

_HASH, _HASH_SHOWN, _MOST_LINES = re.compile(r"[0-9a-f]{64}"), 12, 20
# A server may move if its model is named. Otherwise only its URL says which model it is.
_SERVED_MODELS = {
    "config.teacher.url": "config.teacher.model",
    "config.endpoint.url": "config.endpoint.model",
    "command.endpoint": "config.endpoint.model",
}


def identity_of(description: dict[str, Any], config: Config) -> Identity:
    """The identity of a run whose `config.json` has this content, and whose config is of this kind.

    A key that the description lacks came with a later release, so the run had its default.
    """
    parts = {part: description.get(part, {}) for part in ("command", "config", "data")}
    defaults = flatten({"config": type(config)().model_dump()})
    stored = json.loads(json.dumps(defaults | flatten(parts)))
    for url, model in _SERVED_MODELS.items():
        if stored.get(url) and stored.get(model):
            stored[url] = "a server"
    free = {f"config.{name}" for name, key in config.described().items() if key.may_change}
    return {key: _with_numbers(value) for key, value in stored.items() if key not in free}


def differing(old: Identity, new: Identity) -> list[str]:
    """The keys whose values differ. One that only one side has came with another release."""
    return sorted(key for key in old.keys() & new.keys() if old[key] != new[key])


def has_config(stored: dict[str, Any], config: Config) -> bool:
    """Whether the run whose `config.json` has this content had this config."""
    ours = identity_of({"config": config.model_dump()}, config)
    return not _changes(identity_of(stored, config), ours, config)


def require_same(stored: dict[str, Any], config: Config, file: epath.Path, **given: Any) -> None:
    """Raises an error that shows how a run differs from the one that is `stored` in `file`.

    `given` may have the run's `command` and `data`.
    """
    old = identity_of(stored, config)
    new = identity_of(given | {"config": config.model_dump()}, config)
    if not (changed := _changes(old, new, config)):
        return
    is_the_model = any(re.match(r"data\..*(model|template|weights)", key) for key in changed)
    lines = [f"{file.parent} holds a different run{', on another model' * is_the_model}."]
    for key in changed:
        lines += (f"  {line}" for line in _shown(key.removeprefix("config."), old[key], new[key]))
    if any(key.startswith("data.") for key in changed):
        lines.append("Put back what it ran on to resume it, or give a new --workdir.")
    else:
        lines.append("Repeat its command to resume it, or give a new --workdir.")
    if all(key in _SERVED_MODELS and old[key] and new[key] for key in changed):
        lines.append(f"If only the server has moved, write its URL in {file}.")
    raise InputError("\n".join(lines))


def _changes(old: Identity, new: Identity, config: Config) -> list[str]:
    # An earlier release took keys that it then ignored, and they must be dropped to resume.
    unused = {f"config.{key}" for key in config.unused()}
    return [key for key in differing(old, new) if key not in unused]


def _with_numbers(value: Any) -> Any:
    """Format version 1 stored a list of numbers as the text that the command line gave."""
    with contextlib.suppress(ValueError, TypeError):
        return list(map(float, value)) if isinstance(value, list) else value
    return value


def _shown(key: str, old: object, new: object) -> list[str]:
    was, now = str(old), str(new)
    if _HASH.fullmatch(was) and _HASH.fullmatch(now):
        hashes = f"was {was[:_HASH_SHOWN]}, now {now[:_HASH_SHOWN]}"
        return [f"{key}: its content has changed (the hash {hashes})"]
    if "\n" in was + now:
        lines = list(difflib.unified_diff(was.split("\n"), now.split("\n"), n=0, lineterm=""))
        return [f"{key}: these lines have changed", *(f"  {x}" for x in lines[2:][:_MOST_LINES])]
    return [f"{key}: was {old!r}, now {new!r}"]
