"""The foresight study's figures, added to the rows of runs that have been played."""

import collections
import hashlib
from collections.abc import Sequence
from typing import Any

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.protocols import LanguageModel
from jaxplan.core.records import Episode
from jaxplan.core.rows import Row
from jaxplan.methods.foresight.attribution import JUDGED, cause_by_judge, cause_by_rule
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.jobs import Job, run_jobs
from jaxplan.rollout.metrics import compared, scored


def record_comparison(workdir: Workdir, run: str, baseline: str) -> None:
    """Adds the episodes that were helped and hurt, under `against`."""
    episodes, others = (read_episodes(workdir.episodes(name)) for name in (run, baseline))

    def against(row: Row) -> dict[str, Any]:
        figures = compared(_of(row, episodes), _of(row, others))
        return {"against": row.get("against", {}) | {baseline: figures}} if figures else {}

    workdir.record([row | against(row) for row in workdir.results() if row["name"] == run])


def record_causes(workdir: Workdir, run: str, judge: LanguageModel | None, at_once: int) -> None:
    """Adds the count of lost episodes for each cause, and stores each episode's."""

    async def attribute(episode: Episode) -> Row:
        cause = await cause_by_judge(judge, episode) if judge else cause_by_rule(episode)
        return {"env": episode.env, "split": episode.split, "task": episode.task, "cause": cause}

    lost = [
        episode for episode in scored(read_episodes(workdir.episodes(run))) if not episode.success
    ]
    verdicts = verdicts_on(lost, attribute, "causes", at_once, workdir.data(f"causes_{run}"))

    def causes(row: Row) -> dict[str, Any]:
        own = (each for each in verdicts if _place(each) == _place(row))
        counts = collections.Counter(each["cause"] for each in own)
        was_judged = judge and counts.keys() & JUDGED
        return {"causes": dict(counts), "causes_by": "model-labelled" if was_judged else "rule"}

    workdir.record([row | causes(row) for row in workdir.results() if row["name"] == run])


def verdicts_on(
    episodes: Sequence[Episode], judge: Job[Episode], label: str, at_once: int, path: epath.Path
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
    for row in run_jobs(judge, new, label=label, concurrency=at_once, path=batch):
        known[row["split"], row["task"]] = row
    rows = [known[key] for e in episodes if (key := (e.split, e.task)) in known]
    files.write_jsonl(path, rows)
    hosts.on_lead(batch.unlink)
    return rows


def _of(row: Row, episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if (episode.env, episode.split) == _place(row)]


def _place(row: Row) -> tuple[str, str]:
    return row["env"], row["split"]
