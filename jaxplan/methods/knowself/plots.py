"""Pictures of what asking buys, and of what the agent asks for."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from jaxplan.analysis.plots import captioned
from jaxplan.core.intervals import wilson_interval
from jaxplan.rollout.metrics import help_figure

Row = Mapping[str, Any]

_STYLES = {
    "base": ("#777777", "s"),
    "control": ("#777777", "D"),
    "always": ("#000000", "s"),
    "confidence": ("#009E73", "^"),
    "random": ("#E69F00", "v"),
    "wrong": ("#D55E00", "X"),
    "knowself_sft": ("#56B4E9", "o"),
    "knowself": ("#0072B2", "o"),
}


def lookups_figure(results: Sequence[Row]) -> Figure:
    """Each run's success against its lookups, in a panel for each split."""
    places = list(dict.fromkeys((row["env"], row["split"]) for row in results))
    figure = Figure(figsize=(4.6 * len(places) + 1.6, 4.2), layout="constrained")
    panels = figure.subplots(1, len(places), squeeze=False, sharey=True)[0]
    for axes, place in zip(panels, places, strict=True):
        rows = [r for r in results if (r["env"], r["split"]) == place and r["name"] in _STYLES]
        for row in rows:
            (colour, marker), won = _STYLES[row["name"]], row["success"]
            spans = [[abs(end - won)] for end in row["ci95"]]
            lookups = help_figure(row, "knowledge", "calls")
            axes.errorbar(lookups, won, spans, fmt=marker, color=colour, lw=0.8, label=row["name"])
        axes.set(title=", ".join(place), xlabel=captioned("lookups an episode", rows))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="success, with 95% intervals", ylim=(-0.03, 1.03))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def exposure_figure(steps: Sequence[Row]) -> Figure:
    """The share of steps at which each run asks, by how often training `met` the step's fact."""
    bins = collections.defaultdict(list)
    for step in steps:
        bins[step["met"].bit_length()].append(step)
    groups = [bins[size] for size in sorted(bins)]
    ranges = ((1 << size >> 1, (1 << size) - 1) for size in sorted(bins))
    names = [f"{low}" if low == high else f"{low}\u2013{high}" for low, high in ranges]
    figure = Figure(figsize=(max(6, 0.75 * len(names)), 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="training episodes that needed the fact", ylim=(-0.03, 1.03))
    for run in steps[0]["asks"]:
        counts = [(sum(step["asks"][run] for step in group), len(group)) for group in groups]
        low, high = zip(*(wilson_interval(*count) for count in counts), strict=True)
        colour, marker = _STYLES[run]
        axes.plot(names, [asked / n for asked, n in counts], marker=marker, color=colour, label=run)
        axes.fill_between(names, low, high, color=colour, alpha=0.15, lw=0)
    axes.set(ylabel="share that ask, with 95% intervals", title="Where a fact is first needed")
    axes.tick_params(axis="x", labelrotation=30)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
