"""The tables of a report, from what workdirs hold."""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxplan.analysis import estimates
from jaxplan.analysis.columns import Column, figure_columns
from jaxplan.analysis.notes import notes_on
from jaxplan.analysis.tables import Cell, Table
from jaxplan.core.differences import Difference, reward_change, success_change
from jaxplan.core.errors import unknown
from jaxplan.core.records import Episode, Step
from jaxplan.rollout.metrics import kinds_in, scored, tokens_in

_INTERVALS = "Intervals are 95%, and allow for the tasks and, where there are several, the seeds."
_COUNTS = dict.fromkeys(("seeds", "tasks", "errors", "helped", "hurt"), ",d")
_FIGURES = {"success": ".1%", "reward": ".3f", "invalid": ".1%", "steps": ".1f", "tokens": ",.0f"}
_HEADINGS = ("setting", "run", "env", "split", *_COUNTS, *_FIGURES)
_ERRORS = "An error is a fault outside the agent. A task that has one counts in no other figure."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """What one workdir holds. Those that differ only in their `seed` have one `setting`."""

    setting: str
    seed: int
    episodes: Mapping[str, Sequence[Episode]]
    results: Sequence[dict[str, Any]] = ()
    columns: Sequence[Column] = ()
    warnings: Sequence[str] = ()
    metrics: Sequence[Mapping[str, Any]] = ()
    awareness: Sequence[Mapping[str, Any]] = ()
    stages: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    pictures: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    devices: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Series:
    """One run on one split, by seed and then by task. Errors count in none of its figures."""

    setting: str
    run: str
    env: str
    split: str
    seeds: Mapping[int, Mapping[str, Episode]]
    rows: Sequence[Mapping[str, Any]] = ()  # Each seed's, from `results.json`.

    @property
    def label(self) -> str:
        return f"{self.setting}/{self.run}"

    @property
    def names(self) -> dict[str, Cell]:
        return {"setting": self.setting, "run": self.run, "env": self.env, "split": self.split}

    @property
    def episodes(self) -> Mapping[str, Episode]:
        """The first seed's episodes, by task. Every seed plays the same tasks."""
        return next(iter(self.seeds.values()))

    @functools.cached_property
    def played(self) -> Mapping[int, Mapping[str, Episode]]:
        """The seeds that have an episode which is no error."""
        return {seed: own for seed, own in self.seeds.items() if scored(list(own.values()))}

    @functools.cached_property
    def tasks(self) -> list[str]:
        """The tasks that every seed in `played` finished without an error."""
        seeds = self.played.values()
        return [t for t in self.episodes if seeds and not any(_failed(own[t]) for own in seeds)]

    @property
    def errors(self) -> int:
        return sum(_failed(episode) for own in self.seeds.values() for episode in own.values())

    def part(self, tasks: Sequence[str], seeds: Iterable[int]) -> Self:
        chosen = {seed: {task: self.seeds[seed][task] for task in tasks} for seed in seeds}
        return dataclasses.replace(self, seeds=chosen)

    def grid(self, figure: Callable[[Episode], float]) -> np.ndarray:
        return np.array(
            [[figure(own[t]) for t in self.tasks] for own in self.played.values()], float
        )

    def success(self) -> estimates.Estimate:
        return estimates.success_rate(self.grid(_won))

    def mean(self, figure: Callable[[Episode], float]) -> estimates.Estimate:
        values = self.grid(figure)
        return estimates.ratio(values, np.ones_like(values))

    def share(self, of_steps: Callable[[Step], object]) -> estimates.Estimate:
        counts = self.grid(lambda episode: sum(map(bool, map(of_steps, episode.steps))))
        return estimates.ratio(counts, self.grid(_length), most=1)

    def rate(self, kind: str) -> estimates.Estimate:
        """The share of steps that used one kind of help."""
        return self.share(lambda step: step.requests(kind))


def kinds_of_help(series: Iterable[Series]) -> list[str]:
    return kinds_in(own[t] for each in series for own in each.played.values() for t in each.tasks)


def series_in(findings: Sequence[Findings]) -> list[Series]:
    """Groups the episodes into series, sorted by environment and split."""
    found: dict[tuple[str, str, str, str], dict[int, dict[str, Episode]]] = {}
    rows = collections.defaultdict(list)
    for each in findings:
        for row in each.results:
            rows[each.setting, row["name"], row["env"], row["split"], each.seed].append(row)
        for run, episodes in each.episodes.items():
            for episode in episodes:
                seeds = found.setdefault((each.setting, run, episode.env, episode.split), {})
                seeds.setdefault(each.seed, {})[episode.task] = episode
    series: list[Series] = []
    for (setting, run, env, split), seeds in found.items():
        groups = {setting: seeds}
        if len(set(map(frozenset, seeds.values()))) > 1:  # Each seed made up its own tasks.
            groups = {f"{setting}, seed {n}": {n: seeds[n]} for n in seeds}
        for name, own in groups.items():
            stored = [row for seed in own for row in rows[setting, run, env, split, seed]]
            series.append(Series(name, run, env, split, own, stored))
    return sorted(series, key=lambda each: (each.env, each.split))


def tables(findings: Sequence[Findings], against: str | None = None) -> list[Table]:
    """Makes the report's tables, and leaves out those with no rows."""
    series = series_in(findings)
    columns = [column for each in findings for column in each.columns]
    made = [_results(series, columns), _notes(findings), _paired(series, against)]
    made += [_by_type(series), _awareness(findings), _cost(findings), _made_with(findings)]
    return [table for table in made if table.rows]


def _results(series: Sequence[Series], columns: Sequence[Column]) -> Table:
    graded = _is_graded(series)
    has_invalid = any(each.tasks and each.share(_is_invalid).value for each in series)
    kinds = {f"{k} (help)" if k in _HEADINGS else k: k for k in kinds_of_help(series)}

    def figures(each: Series) -> dict[str, Cell]:
        cells: dict[str, Callable[[], Cell]] = {
            "success": each.success,
            **({"reward": lambda: each.mean(_reward)} if graded else {}),
            **{heading: functools.partial(each.rate, kind) for heading, kind in kinds.items()},
            **({"invalid": lambda: each.share(_is_invalid)} if has_invalid else {}),
            "steps": lambda: each.mean(_length).value,
            "tokens": lambda: each.mean(tokens_in).value,
        }
        counts = {"seeds": len(each.seeds), "tasks": len(each.episodes), "errors": each.errors}
        return {**counts, **{name: cell() if each.tasks else None for name, cell in cells.items()}}

    formats = _COUNTS | _FIGURES | dict.fromkeys(kinds, ".1%")
    note = (
        f"{_INTERVALS} {_ERRORS} Help and invalid actions are shares of all steps. Steps and "
        "tokens are for an episode."
    )
    rows = [each.names | figures(each) for each in series]
    stored = [row for each in series for row in each.rows]
    for heading, column in figure_columns(columns, stored, (*_HEADINGS, *kinds)).items():
        formats[heading] = column.format
        for each, row in zip(series, rows, strict=True):
            row[heading] = column.mean(each.rows)
    return Table("results", "Results", rows, formats, note)


def _notes(findings: Sequence[Findings]) -> Table:
    seeds = collections.defaultdict(list)
    for each in findings:
        warnings = (
            f"In the stage {name}: {warning}"
            for name, stage in each.stages.items()
            for warning in stage.get("warnings", ())
        )
        early = (f"At the start: {warning}" for warning in each.warnings)
        for note in (*notes_on(each.results, each.columns), *early, *warnings):
            seeds[each.setting, note].append(str(each.seed))
    rows = [
        {"setting": setting, "seed": ", ".join(own), "note": note}
        for (setting, note), own in seeds.items()
    ]
    return Table("notes", "Notes", rows, {}, "What the runs said of their results, and warned of.")


def _paired(series: Sequence[Series], against: str | None) -> Table:
    if against and not any(against in (each.label, each.run, each.setting) for each in series):
        raise unknown("run", against, dict.fromkeys(each.label for each in series))
    rows = []
    for each in series:
        peers = [peer for peer in series if (peer.env, peer.split) == (each.env, each.split)]
        named = (peer for peer in peers if against in (None, peer.label, peer.run, peer.setting))
        if (other := next(named, each)) is not each:
            rows.append(each.names | {"against": other.label} | _change(each, other))
    formats = _COUNTS | {"change": "+.1%", "p": ".3g", "reward change": "+.3f", "reward p": ".3g"}
    note = (
        "On the tasks and seeds that both have, without the tasks where either had an error. "
        "Helped and hurt count the episodes that only one of them won. An interval leaves out 0 "
        "exactly when its p is below 0.05. No p-value is corrected for the number of rows."
    )
    return Table("paired", "Paired tests", rows, formats, note)


def _change(own: Series, other: Series) -> dict[str, Cell]:
    def on(tasks: Sequence[str], seeds: Sequence[int]) -> list[Series]:
        return [each.part(tasks, each.seeds if is_single else seeds) for each in (own, other)]

    is_single = len(own.seeds) == len(other.seeds) == 1  # Then their seeds may differ.
    tasks = [task for task in own.episodes if task in other.episodes]
    own, other = on(tasks, [seed for seed in own.seeds if seed in other.seeds])
    errors = own.errors + other.errors
    own, other = on(tasks, [seed for seed in own.played if seed in other.played])
    tasks = sorted(set(own.tasks) & set(other.tasks)) if own.seeds else []
    counts: dict[str, Cell] = {"seeds": len(own.seeds), "tasks": len(tasks), "errors": errors}
    if not tasks:
        return counts
    own, other = on(tasks, list(own.seeds))
    changes = own.grid(_won) - other.grid(_won)
    counts |= {"helped": int((changes > 0).sum()), "hurt": int((changes < 0).sum())}
    counts |= _tested("", success_change(changes))
    if _is_graded([own, other]):
        changes = own.grid(_reward) - other.grid(_reward)
        tested = reward_change(changes)
        counts |= _tested("reward ", tested) if tested else {"reward change": changes.mean()}
    return counts


def _tested(prefix: str, change: Difference) -> dict[str, Cell]:
    return {f"{prefix}change": estimates.Estimate(*change[:3]), f"{prefix}p": change.p_value}


def _by_type(series: Sequence[Series]) -> Table:
    def rows(each: Series) -> Iterator[dict[str, Cell]]:
        types = collections.defaultdict(list)
        for task, episode in each.episodes.items():
            types[episode.task_type].append(task)
        for name, tasks in sorted(types.items()) if len(types) > 1 else ():
            own = each.part(tasks, each.seeds)
            counts: dict[str, Cell] = {"type": name, "tasks": len(tasks), "errors": own.errors}
            yield each.names | counts | {"success": own.success() if own.tasks else None}

    typed, note = [row for each in series for row in rows(each)], f"{_INTERVALS} {_ERRORS}"
    return Table("by_type", "By task type", typed, _COUNTS | {"success": ".1%"}, note)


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
        "For one seed, over the stages that ran, shared ones included. A stage that was stopped "
        "counts only the time of its last try."
    )
    return Table("cost", "Cost", rows, formats, note)


def _made_with(findings: Sequence[Findings]) -> Table:
    def cells(made: Mapping[str, Any]) -> dict[str, str]:
        devices = (f"{n} x {kind}" for kind, n in collections.Counter(made["devices"]).items())
        return {
            "commit": made["commit"] or "unknown",
            "libraries": ", ".join(map(" ".join, made["libraries"].items())),
            "hardware": ", ".join([*devices, made["cpu"]]),
            "checksums": ", ".join(f"{name} {value}" for name, value in made["data"].items()),
        }

    rows = {
        str(row): row
        for each in findings
        for result in each.results
        if "made_with" in result
        for row in [{"setting": each.setting, "seed": str(each.seed)} | cells(result["made_with"])]
    }
    return Table("made_with", "Made with", list(rows.values()), {})


def by_setting(findings: Sequence[Findings]) -> dict[str, list[Findings]]:
    groups = collections.defaultdict(list)
    for each in findings:
        groups[each.setting].append(each)
    return groups


def _won(episode: Episode) -> bool:
    return episode.success


def _reward(episode: Episode) -> float:
    return episode.reward


def _failed(episode: Episode) -> bool:
    return episode.ending == "error"


def _is_invalid(step: Step) -> bool:
    return not step.valid


def _is_graded(series: Sequence[Series]) -> bool:
    return any(each.grid(lambda e: e.reward != e.success).any() for each in series)


def _length(episode: Episode) -> int:
    return len(episode.steps)
