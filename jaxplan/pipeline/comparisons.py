"""Figures that are added to a run's rows once it has been played."""

import hashlib
from collections.abc import Sequence
from typing import Any

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.records import Episode
from jaxplan.core.rows import Row
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.jobs import Job, run_jobs
from jaxplan.rollout.limits import Limits
from jaxplan.rollout.metrics import compared


def record_comparison(workdir: Workdir, run: str, baseline: str) -> None:
    """Adds the episodes that were helped and hurt, under `against`."""
    episodes, others = (read_episodes(workdir.episodes(name)) for name in (run, baseline))

    def against(row: Row) -> dict[str, Any]:
        figures = compared(_of(row, episodes), _of(row, others))
        return {"against": row.get("against", {}) | {baseline: figures}} if figures else {}

    workdir.record([row | against(row) for row in workdir.results() if row["name"] == run])


def verdicts_on(
    episodes: Sequence[Episode], judge: Job[Episode], label: str, limits: Limits, path: epath.Path
) -> list[Row]:
    """A row for each episode, stored at `path`. Only episodes that have none there are judged."""

    def stored() -> dict[tuple[str, str], Row]:
        rows = files.read_jsonl(path) if path.exists() else []
        return {(row["split"], row["task"]): row for row in rows}

    known = hosts.on_lead(stored)
    new = [episode for episode in episodes if (episode.split, episode.task) not in known]
    # Saved rows go by their index, so each set of episodes has a file of its own.
    names = hashlib.sha256(ascii([(e.split, e.task) for e in new]).encode()).hexdigest()[:8]
    batch = path.with_name(f"{path.stem}_{names}.jsonl")
    for row in run_jobs(judge, new, label=label, limits=limits, path=batch):
        known[row["split"], row["task"]] = row
    rows = [known[key] for e in episodes if (key := (e.split, e.task)) in known]
    files.write_jsonl(path, rows)
    hosts.on_lead(batch.unlink)
    return rows


def _of(row: Row, episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if (episode.env, episode.split) == place_of(row)]


def place_of(row: Row) -> tuple[str, str]:
    return row["env"], row["split"]
