"""The tables of a report, from what workdirs hold."""

import collections
import dataclasses
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxplan.analysis import estimates
from jaxplan.analysis.tables import Cell, Table
from jaxplan.core.errors import unknown
from jaxplan.core.records import Episode
from jaxplan.methods.rl.rewards import HELP
from jaxplan.rollout.metrics import tokens_in

_INTERVALS = "Intervals are 95%, and allow for the tasks and, where there are several, the seeds."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """What one workdir holds. Those that differ only in their `seed` have one `setting`."""

    setting: str
    seed: int
    episodes: Mapping[str, Sequence[Episode]]
    metrics: Sequence[Mapping[str, Any]] = ()
    awareness: Sequence[Mapping[str, Any]] = ()
    stages: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    pictures: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    devices: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Series:
    """One run on one split, by seed and then by task."""

    setting: str
    run: str
    env: str
    split: str
    seeds: Mapping[int, Mapping[str, Episode]]

    @property
    def label(self) -> str:
        return f"{self.setting}/{self.run}"

    @property
    def names(self) -> dict[str, Cell]:
        return {"setting": self.setting, "run": self.run, "env": self.env, "split": self.split}

    @property
    def episodes(self) -> Mapping[str, Episode]:
        """The first seed's. Every seed plays the same tasks."""
        return next(iter(self.seeds.values()))

    def grid(
        self, figure: Callable[[Episode], float], tasks: Sequence[str] | None = None
    ) -> np.ndarray:
        tasks = list(self.episodes) if tasks is None else tasks
        return np.array([[figure(own[t]) for t in tasks] for own in self.seeds.values()], float)

    def success(self, tasks: Sequence[str] | None = None) -> estimates.Estimate:
        return estimates.success_rate(self.grid(_won, tasks))

    def mean(self, figure: Callable[[Episode], float]) -> estimates.Estimate:
        values = self.grid(figure)
        return estimates.ratio(values, np.ones_like(values))

    def rate(self, kind: str) -> estimates.Estimate:
        helped = self.grid(lambda episode: sum(map(bool, map(HELP[kind], episode.steps))))
        return estimates.ratio(helped, self.grid(_length), most=1)


def series_in(findings: Sequence[Findings]) -> list[Series]:
    """By environment and split, and otherwise in the order given."""
    found: dict[tuple[str, str, str, str], dict[int, dict[str, Episode]]] = {}
    for each in findings:
        for run, episodes in each.episodes.items():
            for episode in episodes:
                seeds = found.setdefault((each.setting, run, episode.env, episode.split), {})
                seeds.setdefault(each.seed, {})[episode.task] = episode
    series: list[Series] = []
    for (setting, run, env, split), seeds in found.items():
        if len(set(map(frozenset, seeds.values()))) == 1:
            series.append(Series(setting, run, env, split, seeds))
        else:  # Each seed made up its own tasks.
            series += [
                Series(f"{setting}, seed {n}", run, env, split, {n: seeds[n]}) for n in seeds
            ]
    return sorted(series, key=lambda each: (each.env, each.split))


def tables(findings: Sequence[Findings], against: str | None = None) -> list[Table]:
    """Those that have rows."""
    series = series_in(findings)
    made = [_results(series), _paired(series, against), _by_type(series)]
    made += [_awareness(findings), _cost(findings)]
    return [table for table in made if table.rows]


def _results(series: Sequence[Series]) -> Table:
    kinds = [kind for kind in HELP if any(each.rate(kind).value for each in series)]
    graded = any(each.grid(lambda e: e.reward != e.success).any() for each in series)
    rows: list[dict[str, Cell]] = [
        {
            **each.names,
            "seeds": len(each.seeds),
            "tasks": len(each.episodes),
            "success": each.success(),
            **({"reward": each.mean(lambda episode: episode.reward)} if graded else {}),
            **{kind: each.rate(kind) for kind in kinds},
            "steps": each.mean(_length).value,
            "tokens": each.mean(tokens_in).value,
        }
        for each in series
    ]
    formats = {"seeds": "d", "tasks": ",d", "reward": ".3f", "steps": ".1f", "tokens": ",.0f"}
    note = f"{_INTERVALS} Help is a share of all steps. Steps and tokens are for an episode."
    return Table(
        "results", "Results", rows, formats | dict.fromkeys(("success", *kinds), ".1%"), note
    )


def _paired(series: Sequence[Series], against: str | None) -> Table:
    if against and not any(against in (each.label, each.run, each.setting) for each in series):
        raise unknown("run", against, dict.fromkeys(each.label for each in series))
    rows = []
    for each in series:
        peers = [peer for peer in series if (peer.env, peer.split) == (each.env, each.split)]
        named = (peer for peer in peers if against in (None, peer.label, peer.run, peer.setting))
        if (other := next(named, each)) is not each:
            rows.append(each.names | {"against": other.label} | _change(each, other))
    formats = {"seeds": "d", "tasks": ",d", "helped": ",d", "hurt": ",d"}
    note = (
        "On the tasks and seeds that both have. Helped and hurt count the episodes that only one "
        "of them won. No p-value is corrected for the number of rows."
    )
    return Table("paired", "Paired tests", rows, formats | {"change": "+.1%", "p": ".2g"}, note)


def _change(own: Series, other: Series) -> dict[str, Cell]:
    tasks = [task for task in own.episodes if task in other.episodes]
    if len(own.seeds) > 1 or len(other.seeds) > 1:
        shared = [seed for seed in own.seeds if seed in other.seeds]
        own, other = (
            dataclasses.replace(each, seeds={seed: each.seeds[seed] for seed in shared})
            for each in (own, other)
        )
    counts: dict[str, Cell] = {"seeds": len(own.seeds), "tasks": len(tasks)}
    if not (tasks and own.seeds):
        return counts
    wins, theirs = own.grid(_won, tasks), other.grid(_won, tasks)
    change, p_value = estimates.paired_change(wins, theirs)
    helped, hurt = int((wins > theirs).sum()), int((wins < theirs).sum())
    return counts | {"change": change, "helped": helped, "hurt": hurt, "p": p_value}


def _by_type(series: Sequence[Series]) -> Table:
    def rows(each: Series) -> Iterator[dict[str, Cell]]:
        types = collections.defaultdict(list)
        for task, episode in each.episodes.items():
            types[episode.task_type].append(task)
        for name, tasks in sorted(types.items()) if len(types) > 1 else ():
            yield each.names | {"type": name, "tasks": len(tasks), "success": each.success(tasks)}

    typed = [row for each in series for row in rows(each)]
    return Table("by_type", "By task type", typed, {"tasks": ",d", "success": ".1%"}, _INTERVALS)


def _awareness(findings: Sequence[Findings]) -> Table:
    rows = [
        {"setting": each.setting, "run": row["run"], "token": row["token"], "seed": each.seed}
        | {"steps": row["steps"], "wrong": row["wrong"]}
        | {"AUROC": row["auroc"] and estimates.Estimate(*row["auroc"])}
        | {"calibration error": row["error"], "Brier": row["brier"]}
        for each in findings
        for row in each.awareness
    ]
    formats = dict.fromkeys(("seed", "steps", "wrong"), "d")
    formats |= dict.fromkeys(("AUROC", "calibration error", "Brier"), ".3f")
    note = "How well the probability of seeking help foretells that the quick action is wrong."
    return Table("awareness", "Awareness", rows, formats, note)


def _cost(findings: Sequence[Findings]) -> Table:
    def figures(each: Findings) -> dict[str, float]:
        trained, stages = {row["stage"] for row in each.metrics}, each.stages
        counts = [stage.get("counts", {}) for stage in stages.values()]
        return {
            "minutes": sum(stage["seconds"] for stage in stages.values()) / 60,
            "of which training": sum(stages[s]["seconds"] for s in trained & stages.keys()) / 60,
            "tokens trained on": sum(row["tokens"] for row in each.metrics),
            "tokens read": sum(own.get("tokens_read", 0) for own in counts),
            "tokens written": sum(own.get("tokens_written", 0) for own in counts),
        }

    rows: list[dict[str, Cell]] = []
    for setting, own in by_setting(findings).items():
        each, devices = list(map(figures, own)), collections.Counter(own[0].devices)
        means = {name: statistics.fmean(one[name] for one in each) for name in each[0]}
        machine = ", ".join(f"{count} x {kind}" for kind, count in devices.items())
        rows.append({"setting": setting, "devices": machine, **means})
    formats = dict.fromkeys(("tokens trained on", "tokens read", "tokens written"), ",.0f")
    formats |= {"minutes": ".1f", "of which training": ".1f"}
    note = (
        "For one seed, over its finished stages, shared ones included. A stage that was resumed "
        "counts only the time of its last try."
    )
    return Table("cost", "Cost", rows, formats, note)


def by_setting(findings: Sequence[Findings]) -> dict[str, list[Findings]]:
    groups = collections.defaultdict(list)
    for each in findings:
        groups[each.setting].append(each)
    return groups


def _won(episode: Episode) -> bool:
    return episode.success


def _length(episode: Episode) -> int:
    return len(episode.steps)
