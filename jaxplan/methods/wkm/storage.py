"""WKM's `knowledge` folder: `states.jsonl`, and `wkm.json`, which says how to plan with it."""

import dataclasses
from collections.abc import Iterable

from etils import epath

from jaxplan import InputError
from jaxplan.core import files
from jaxplan.methods.wkm.state_base import StateBase, Transition

SETTINGS_FILE, STATES_FILE, KNOWLEDGE_MODEL = "wkm.json", "states.jsonl", "knowledge_model"


def save_states(folder: epath.Path, transitions: Iterable[Transition]) -> None:
    files.write_jsonl(folder / STATES_FILE, map(dataclasses.asdict, transitions))


def save_settings(folder: epath.Path, *, retrieved: float, gamma: float | None) -> None:
    files.write_json(folder / SETTINGS_FILE, {"retrieved": retrieved, "gamma": gamma})


def load_base(folder: epath.Path) -> tuple[StateBase, float | None]:
    """The base, and the gamma that was chosen for it."""
    settings = files.read_json(
        folder / SETTINGS_FILE, retrieved=int | float, gamma=int | float | None
    )
    path = folder / STATES_FILE
    try:
        transitions = [Transition(**row) for row in files.read_jsonl(path)]
    except TypeError:
        keys = ", ".join(field.name for field in dataclasses.fields(Transition))
        raise InputError(f"Each row of {path} must have just the keys {keys}.") from None
    if not transitions:
        raise InputError(f"{path} has no states, so WKM would be off. Use --method wkm_task.")
    return StateBase(transitions, settings["retrieved"]), settings["gamma"]
