"""A workdir: everything one command made, and what it needs to go on after being killed."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etils import epath

from jaxplan.analysis.columns import Column
from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError, UnfinishedError
from jaxplan.core.lock import LOCK_FILE, locked
from jaxplan.core.progress import take_warnings
from jaxplan.core.signals import stop_on_signals
from jaxplan.model.storage import is_final
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.identity import require_same
from jaxplan.pipeline.provenance import provenance
from jaxplan.rollout.episodes import cause_of, read_episodes
from jaxplan.rollout.jobs import unfinished
from jaxplan.rollout.metrics import summarise

REHEARSAL = "rehearsal"
MOST_WARNINGS = 20


class Workdir:
    """The paths in a workdir, and what is stored at them."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = files.absolute(path)
        self.config_file = self.path / "config.json"
        self.results_file = self.path / "results.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.awareness_file = self.path / "lens" / "awareness.json"
        self.knowledge = self.path / "knowledge"
        self.plots = self.path / "plots"

    @contextlib.contextmanager
    def opened(
        self,
        config: Config,
        *,
        command: dict[str, Any],
        data: dict[str, str],
        model: str | None = None,
        columns: Sequence[Column] = (),
    ) -> Iterator[None]:
        """Makes the workdir, or reopens one that has the same config, command and hashes of data.

        No other run can open it until this one leaves. `model` names the checkpoint that stands
        for the workdir once it is finished.
        """
        warnings = take_warnings()[:MOST_WARNINGS]
        self.check()
        with locked(self.path), stop_on_signals():
            if self.exists():
                require_same(
                    self.description(), config, self.config_file, command=command, data=data
                )
                self._adopt(data)
            else:
                description = {
                    "command": command,
                    "config": config.model_dump(),
                    "data": data,
                    "model": model,
                    "columns": list(map(dataclasses.asdict, columns)),
                    **provenance(),
                    "warnings": warnings,
                }
                files.write_json(self.config_file, description)
            yield

    def check(self) -> None:
        """Refuses a place where no run can be stored."""
        if self.exists():
            return
        if self.path.exists() and not _is_empty_folder(self.path):
            raise InputError(f"{self.path} is not a workdir, and not empty. Give a new folder.")
        if not files.in_bucket(self.path):
            folder = self.nearest_folder()
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(f"Can't write in {folder}. Give another --workdir.")

    def nearest_folder(self) -> epath.Path:
        """Itself if it is there, or else the place that it would be made in."""
        return next(path for path in (self.path, *self.path.parents) if path.exists())

    def exists(self) -> bool:
        """A Hugging Face folder has a `config.json` too."""
        return self.config_file.exists() and "command" in files.read_foreign_json(self.config_file)

    def description(self) -> dict[str, Any]:
        if not self.exists():
            raise InputError(f"{self.path} is not a workdir: it has no config.json of jaxplan's.")
        return files.read_json(self.config_file)

    def name_model(self, stage: str) -> None:
        """For a recipe that only learns at its end which checkpoint is its best."""
        files.write_json(self.config_file, self.description() | {"model": stage})

    def checkpoint(self, name: str) -> epath.Path:
        return self.path / "checkpoints" / name

    def data(self, name: str) -> epath.Path:
        if not isinstance(name, str):
            raise InputError(
                f"Give the name of a data set, not a {type(name).__name__}. Store rows under a "
                "name with `workdir.write_data(name, rows)`."
            )
        return self.path / "data" / f"{name}.jsonl"

    def read_data(self, name: str) -> list[dict[str, Any]]:
        return files.read_jsonl(self.data(name))

    def write_data(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        files.write_jsonl(self.data(name), rows)

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The paths in the workdir that match any of the patterns, relative to it."""
        found = (path for pattern in patterns for path in self.path.glob(pattern))
        return sorted(str(path.relative_to(self.path)) for path in found)

    def episodes(self, run: str) -> epath.Path:
        return self.path / "episodes" / f"{run}.jsonl"

    def finished(self, stage: str) -> bool:
        """A stage that trained counts as finished only while its last checkpoint is there."""
        if (marker := self.marker(stage)) is None or marker.get("outdated"):
            return False
        if (checkpoint := self.checkpoint(stage)).exists():
            return is_final(checkpoint)
        return not marker.get("trained")

    def has_files_of(self, stage: str) -> bool:
        made = (self.marker(stage) or {}).get("made", ())
        return all((self.path / path).exists() for path in made)

    def marker(self, stage: str) -> dict[str, Any] | None:
        """The `seconds`, `counts` and `warnings` of a stage that has run, errors or not."""
        path = self.path / "stages" / f"{stage}.json"
        return files.read_json(path) if path.exists() else None

    def markers(self) -> dict[str, dict[str, Any]]:
        paths = sorted(self.path.glob("stages/*.json"))
        return {path.stem: files.read_json(path) for path in paths}

    def mark_finished(self, stage: str, marker: dict[str, Any]) -> None:
        files.write_json(self.path / "stages" / f"{stage}.json", marker)

    def failed_runs(self, runs: Sequence[str], allowed: int) -> list[str]:
        """Those of the runs that have more errors than are allowed."""
        errors: collections.Counter[str] = collections.Counter()
        for row in self.results() if runs else ():
            errors[row["name"]] += row["errors"]
        return [run for run in runs if errors[run] > allowed]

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
        """Adds rows to `results.json`, in place of any with the same name, env and split.

        Each says what it was made with, since a run may resume on other code and hardware.
        """
        data = self.description()["data"] if self.exists() else {}
        runs = [
            run if "made_with" in run else run | {"made_with": provenance() | {"data": data}}
            for run in runs
        ]
        rows = {(run["name"], run["env"], run["split"]): run for run in [*self.results(), *runs]}
        files.write_json(self.results_file, {"runs": list(rows.values())})

    def _adopt(self, data: dict[str, str]) -> None:
        """Hashes that an older workdir lacks are taken as they are now, and held from here on."""
        stored = self.description()
        is_writable = files.in_bucket(self.path) or os.access(self.path, os.W_OK)
        if hosts.on_lead(lambda: bool(data.keys() - stored["data"].keys()) and is_writable):
            files.write_json(self.config_file, stored | {"data": data | stored["data"]})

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
        f.name.endswith((files.TEMPORARY_SUFFIX, LOCK_FILE)) or f.name == REHEARSAL
        for f in path.iterdir()
    )
