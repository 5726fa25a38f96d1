"""A workdir: everything one command made, and what it needs to go on after being killed."""

import collections
import contextlib
import importlib.metadata
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import files, hosts, usage
from jaxplan.core.errors import InputError, UnfinishedError
from jaxplan.core.lock import LOCK_FILE, locked
from jaxplan.core.progress import logger, noting_warnings, take_warnings
from jaxplan.core.signals import stop_if_signalled, stop_on_signals
from jaxplan.model.storage import is_final
from jaxplan.pipeline.config import limits_in
from jaxplan.pipeline.identity import require_same, stored_settings
from jaxplan.rollout.episodes import cause_of, read_episodes
from jaxplan.rollout.jobs import unfinished
from jaxplan.rollout.limits import current_limits, limited
from jaxplan.rollout.metrics import summarise

Stage = tuple[str, Callable[[], object]]

_LIBRARIES = ("jaxplan", "jax", "flax", "optax", "orbax-checkpoint", "transformers")
_MOST_WARNINGS = 20
# Stages that play tests, or draw their results.
_OF_RESULTS = ("eval", "plot")


class ErrorsInResultsError(UnfinishedError):
    """Every stage has run, but some episodes of the tests ended as errors."""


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
        workdir, warnings = cls(path), take_warnings()[:_MOST_WARNINGS]
        identity = {"command": command, "config": config.to_dict(), "data": data}
        if workdir.path.exists() and not workdir.exists() and not _is_empty_folder(workdir.path):
            raise InputError(f"{workdir.path} is not a workdir, and not empty. Give a new folder.")
        with locked(workdir.path), stop_on_signals(), limited(limits_in(config)):
            if workdir.exists():
                workdir.require_same(identity)
                workdir._adopt(data)
            else:
                machine = {
                    "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
                    "devices": [device.device_kind for device in jax.devices()],
                }
                further = {"model": model, **machine, "warnings": warnings}
                files.write_json(workdir.config_file, identity | further)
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
        return stored_settings(self.description())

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
        """Whether a stage is done, with no more errors than it was allowed.

        One that trained counts only while its last checkpoint is there.
        """
        marker = self._marker_of(stage)
        if marker is None or marker.get("outdated"):
            return False
        if self._failed_runs(stage, marker.get("max_errors", 0)):
            return False
        if (checkpoint := self.checkpoint(stage)).exists():
            return is_final(checkpoint)
        return not marker.get("trained")

    def stages(self) -> dict[str, dict[str, Any]]:
        """The `seconds`, `counts` and `warnings` of each stage that has run, errors or not."""
        markers = sorted((self.path / "stages").glob("*.json"))
        return {path.stem: files.read_json(path) for path in markers}

    def finished_stages(self) -> dict[str, dict[str, Any]]:
        return {name: marker for name, marker in self.stages().items() if self.finished(name)}

    def mark_finished(self, stage: str, cost: dict[str, Any]) -> None:
        files.write_json(self._marker(stage), cost)

    def run(self, stages: Sequence[Stage]) -> None:
        """Runs each stage that has not finished before, and raises if errors are left in a test."""
        names, allowed = [name for name, _ in stages], current_limits().max_errors
        self._outdate(names, allowed)
        for number, (name, stage) in enumerate(stages, 1):
            stop_if_signalled()
            done = self.finished(name)
            logger.info(f"[{number}/{len(stages)}] {name}{': done before' if done else ''}")
            if not done:
                self._run_stage(name, stage)
        if failed := [run for name in names for run in self._failed_runs(name, allowed)]:
            raise ErrorsInResultsError(str(self.unplayed(failed)))

    def unplayed(self, runs: Sequence[str], *, can_go_on: bool = True) -> UnfinishedError:
        """The error that says which episodes of those runs ended as errors, and why."""
        counts, causes, most = [], list[str](), 0
        for run in runs:
            episodes = read_episodes(self.episodes(run))
            own = [cause_of(episode) for episode in episodes if episode.ending == "error"]
            counts.append(f"{len(own)} of {len(episodes)} episodes of {run}")
            causes, most = causes + own, max(most, len(own))
        return unfinished(" and ".join(counts), causes, most if can_go_on else None)

    def results(self) -> list[dict[str, Any]]:
        rows = files.read_json(self.results_file)["runs"] if self.results_file.exists() else []
        return [row if "errors" in row else self._with_errors(row) for row in rows]

    def metrics(self) -> list[dict[str, Any]]:
        return files.read_jsonl(self.metrics_file) if self.metrics_file.exists() else []

    def record(self, runs: Sequence[dict[str, Any]]) -> None:
        """Adds rows to `results.json`, in place of any with the same name, env and split."""
        rows = {(run["name"], run["env"], run["split"]): run for run in [*self.results(), *runs]}
        files.write_json(self.results_file, {"runs": list(rows.values())})

    def _marker(self, stage: str) -> epath.Path:
        return self.path / "stages" / f"{stage}.json"

    def require_same(self, identity: dict[str, Any]) -> None:
        require_same(self.identity(), identity, self.config_file)

    def _marker_of(self, stage: str) -> dict[str, Any] | None:
        return files.read_json(path) if (path := self._marker(stage)).exists() else None

    def _adopt(self, data: dict[str, str]) -> None:
        """Hashes that an older workdir lacks are taken as they are now, and held from here on."""
        stored = self.description()
        is_writable = files.in_bucket(self.path) or os.access(self.path, os.W_OK)
        if hosts.on_lead(lambda: bool(data.keys() - stored["data"].keys()) and is_writable):
            files.write_json(self.config_file, stored | {"data": data | stored["data"]})

    def _run_stage(self, name: str, stage: Callable[[], object]) -> None:
        """A test that is taken up again adds to its earlier cost."""
        before = (name.startswith(_OF_RESULTS) and self._marker_of(name)) or {}
        started = time.monotonic()
        with usage.counting() as counts, noting_warnings() as warnings:
            stage()
        counts.update(before.get("counts", {}))
        marker = {
            "seconds": round(before.get("seconds", 0) + time.monotonic() - started, 1),
            "counts": dict(counts),
            "trained": self.checkpoint(name).exists(),
            "warnings": list(dict.fromkeys(before.get("warnings", []) + warnings))[:_MOST_WARNINGS],
            "max_errors": current_limits().max_errors,
        }
        self.mark_finished(name, marker)

    def _failed_runs(self, stage: str, allowed: int) -> list[str]:
        """The runs that a stage played, if they have more errors than are allowed."""
        kind, _, name = stage.partition("_")
        errors: collections.Counter[str] = collections.Counter()
        for row in self.results() if kind in ("eval", "tune") else ():
            is_tuned = row.get("tuning") and row["name"].endswith(f"_{name}")
            if is_tuned if kind == "tune" else name in ("", row["name"]):
                errors[row["name"]] += row["errors"]
        return [run for run, count in errors.items() if count > allowed]

    def _outdate(self, stages: Sequence[str], allowed: int) -> None:
        """Errors are about to be played again, and later tests and plots may rest on them."""
        has_errors = False
        for stage in stages:
            has_errors |= bool(own := self._failed_runs(stage, allowed))
            is_affected = own or (has_errors and stage.startswith(_OF_RESULTS))
            if is_affected and (marker := self._marker_of(stage)):
                self.mark_finished(stage, marker | {"outdated": True})

    def _with_errors(self, row: dict[str, Any]) -> dict[str, Any]:
        """A row of format version 1, which counted outside faults as losses."""
        endings, counts = row.get("endings", {}), row.get("counts", {})
        if "error" in endings or "empty_replies" in counts or row.get("attempts", 1) > 1:
            own = [
                episode
                for episode in read_episodes(self.episodes(row["name"]))
                if episode.split == row["split"] and episode.env in (row["env"], "unknown")
            ]
            if (figures := summarise(own))["errors"]:
                return {k: v for k, v in row.items() if k not in ("against", "causes")} | figures
        return row | {"errors": 0}


def _is_empty_folder(path: epath.Path) -> bool:
    return path.is_dir() and all(
        f.name.endswith((files.TEMPORARY_SUFFIX, LOCK_FILE)) for f in path.iterdir()
    )
