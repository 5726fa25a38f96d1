"""A workdir: everything one command made, and what it needs to go on after being killed."""

import contextlib
import importlib.metadata
import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import files, tally
from jaxplan.core.errors import InputError
from jaxplan.core.lock import LOCK_FILE, locked
from jaxplan.core.progress import logger
from jaxplan.core.signals import stop_on_sigterm
from jaxplan.model.storage import is_final
from jaxplan.recipes.overrides import flatten

Stage = tuple[str, Callable[[], object]]

_LIBRARIES = ("jaxplan", "jax", "flax", "optax", "orbax-checkpoint", "transformers")
# These change how the work is laid out or saved, and never what comes of it.
_MAY_CHANGE = (
    *("config.mesh.", "config.model.remat", "config.eval.concurrency"),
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
        for key in (
            "key_variable",
            "concurrency",
            "timeout",
            "retries",
            "budget",
            "thinking_tokens",
        )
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


class Workdir:
    def __init__(self, path: epath.PathLike) -> None:
        self.path = files.absolute(path)
        self.config_file = self.path / "config.json"
        self.results_file = self.path / "results.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.awareness_file = self.path / "lens" / "awareness.json"
        self.knowledge = self.path / "knowledge"
        self.searches = self.path / "searches"
        self.plots = self.path / "plots"

    @classmethod
    @contextlib.contextmanager
    def start(
        cls,
        path: epath.PathLike,
        config: ConfigDict,
        *,
        command: dict[str, Any],
        data: dict[str, str],
        model: str | None = None,
    ) -> Iterator[Self]:
        """Makes a workdir, or reopens one that has the same config, command and hashes of data.

        No other run can open it until this one leaves. `model` names the checkpoint that stands
        for the workdir once it is finished.
        """
        workdir = cls(path)
        identity = {"command": command, "config": config.to_dict(), "data": data}
        if workdir.path.exists() and not workdir.exists() and not _is_empty_folder(workdir.path):
            raise InputError(f"{workdir.path} is not a workdir, and not empty. Give a new folder.")
        with locked(workdir.path), stop_on_sigterm():
            if workdir.exists():
                workdir.require_same(identity)
            else:
                machine = {
                    "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
                    "devices": [device.device_kind for device in jax.devices()],
                }
                files.write_json(workdir.config_file, identity | {"model": model} | machine)
            yield workdir

    def exists(self) -> bool:
        """A Hugging Face folder has a `config.json` too."""
        return self.config_file.exists() and "command" in files.read_foreign_json(self.config_file)

    def description(self) -> dict[str, Any]:
        if not self.exists():
            raise InputError(f"{self.path} is not a workdir: it has no config.json of jaxplan's.")
        return files.read_json(self.config_file)

    def identity(self) -> dict[str, Any]:
        """All that decides what comes of the run, by dotted key."""
        stored = self.description()
        return _UNSTATED | settings_of({key: stored[key] for key in ("command", "config", "data")})

    def name_model(self, stage: str) -> None:
        """For a recipe that only learns at its end which checkpoint is its best."""
        files.write_json(self.config_file, self.description() | {"model": stage})

    def checkpoint(self, name: str) -> epath.Path:
        return self.path / "checkpoints" / name

    def data(self, name: str) -> epath.Path:
        return self.path / "data" / f"{name}.jsonl"

    def episodes(self, run: str) -> epath.Path:
        return self.path / "episodes" / f"{run}.jsonl"

    def finished(self, stage: str) -> bool:
        """A stage that trained counts only while its last checkpoint is there."""
        if not (marker := self._marker(stage)).exists():
            return False
        if (checkpoint := self.checkpoint(stage)).exists():
            return is_final(checkpoint)
        return not files.read_json(marker).get("trained")

    def finished_stages(self) -> dict[str, dict[str, Any]]:
        """Each one's `seconds` and `counts`."""
        markers = sorted((self.path / "stages").glob("*.json"))
        return {path.stem: files.read_json(path) for path in markers if self.finished(path.stem)}

    def mark_finished(self, stage: str, cost: dict[str, Any]) -> None:
        files.write_json(self._marker(stage), cost)

    def run(self, stages: Sequence[Stage]) -> None:
        """Runs each stage that has not finished before."""
        for number, (name, stage) in enumerate(stages, 1):
            done = self.finished(name)
            logger.info(f"[{number}/{len(stages)}] {name}{': done before' if done else ''}")
            if not done:
                started = time.monotonic()
                with tally.counting() as counts:
                    stage()
                seconds = round(time.monotonic() - started, 1)
                cost = {"seconds": seconds, "counts": dict(counts)}
                self.mark_finished(name, cost | {"trained": self.checkpoint(name).exists()})

    def results(self) -> list[dict[str, Any]]:
        return files.read_json(self.results_file)["runs"] if self.results_file.exists() else []

    def metrics(self) -> list[dict[str, Any]]:
        return files.read_jsonl(self.metrics_file) if self.metrics_file.exists() else []

    def record(self, runs: Sequence[dict[str, Any]]) -> None:
        """Adds rows to `results.json`, in place of any with the same name, env and split."""
        rows = {(run["name"], run["env"], run["split"]): run for run in [*self.results(), *runs]}
        files.write_json(self.results_file, {"runs": list(rows.values())})

    def _marker(self, stage: str) -> epath.Path:
        return self.path / "stages" / f"{stage}.json"

    def require_same(self, identity: dict[str, Any]) -> None:
        old, new = self.identity(), settings_of(identity)
        # A key that only one side has came with another release, or with another command.
        if not (changed := sorted(key for key in old.keys() & new.keys() if old[key] != new[key])):
            return
        lines = [f"{self.path} holds a different run."]
        for key in changed:
            lines.append(f"  {key.removeprefix('config.')}: was {old[key]!r}, now {new[key]!r}")
        lines.append("Repeat its command to resume it, or give a new --workdir.")
        if all(key in _SERVED_MODELS and old[key] and new[key] for key in changed):
            lines.append(f"If only the server has moved, write its URL in {self.config_file}.")
        raise InputError("\n".join(lines))


def settings_of(identity: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, as JSON gives them back, and without those that change no result."""
    stored = dict(flatten(json.loads(json.dumps(identity))))
    for url, model in _SERVED_MODELS.items():
        if stored.get(url) and stored.get(model):
            stored[url] = "a server"
    return {key: value for key, value in stored.items() if not key.startswith(_MAY_CHANGE)}


def _is_empty_folder(path: epath.Path) -> bool:
    return path.is_dir() and all(
        f.name.endswith((files.TEMPORARY_SUFFIX, LOCK_FILE)) for f in path.iterdir()
    )
