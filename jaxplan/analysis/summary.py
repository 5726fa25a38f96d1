"""A study's main table: a row for each method, by type of task, beside its paper's figures."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

from jaxplan.analysis.estimates import Estimate
from jaxplan.analysis.results import Series
from jaxplan.analysis.tables import Cell, Table

_PAPER = ("paper", "paper's Know%")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Headline:
    """The run that stands for a cell, and the paper's reward and Know% for it, as percentages."""

    title: str
    run: str
    split: str
    paper: float | None = None
    paper_know: float | None = None


def summary(name: str, headlines: Mapping[str, Headline], series: Sequence[Series]) -> Table:
    """A cell that has no result yet gets an empty row."""
    by_key = {(each.setting, each.run, each.split): each for each in series if each.tasks}
    found = {cell: by_key.get((cell, h.run, h.split)) for cell, h in headlines.items()}
    types = sorted({e.task_type for own in found.values() if own for e in own.episodes.values()})
    types = types if len(types) > 1 else []
    rows = []
    for cell, headline in headlines.items():
        row: dict[str, Cell] = {"method": headline.title}
        row |= dict.fromkeys(("seeds", "tasks", "errors", *types, "all", "Know%"))
        row |= _figures(own, bool(types)) if (own := found[cell]) else {}
        rows.append(row | dict(zip(_PAPER, (headline.paper, headline.paper_know), strict=True)))
    formats = dict.fromkeys((*types, "all", "Know%"), ".1f") | dict.fromkeys(_PAPER, ".2f")
    note = (
        "The mean reward as a percentage, which is the success rate where a task is won or lost. "
        "Know% is the share of steps with knowledge. Intervals are 95%, over tasks and seeds."
    )
    counts = dict.fromkeys(("seeds", "tasks", "errors"), "d")
    return Table(name, f"The study {name}", rows, formats | counts, note)


def _figures(series: Series, by_type: bool) -> dict[str, Cell]:
    is_graded = series.grid(lambda episode: episode.reward != episode.success).any()

    def reward(own: Series) -> Estimate:
        return _percent(own.mean(lambda episode: episode.reward) if is_graded else own.success())

    tasks = collections.defaultdict(list)
    for task in series.tasks if by_type else ():
        tasks[series.episodes[task].task_type].append(task)
    return {
        **{"seeds": len(series.played), "tasks": len(series.tasks), "errors": series.errors},
        **{name: reward(series.part(own, series.played)) for name, own in tasks.items()},
        **{"all": reward(series), "Know%": _percent(series.rate("knowledge"))},
    }


def _percent(estimate: Estimate) -> Estimate:
    return Estimate._make(each and 100 * each for each in estimate)
