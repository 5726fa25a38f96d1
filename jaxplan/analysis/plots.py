"""The report's figures, drawn without pyplot so that they need no display or global state."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxplan.analysis.estimates import Estimate, lens_intervals
from jaxplan.train.validation import METRIC

_STYLES = {"fast": ("#0072B2", "o"), "slow": ("#E69F00", "s"), "knowledgeable": ("#CC79A7", "^")}
_POINTS, _CAPTION_WIDTH = 100, 50
# (position, choice): title
LENS_PANELS = {
    ("opening", "plain"): "Opens with a plain thought",
    ("opening", "knowledge"): "Opens with [Knowledge]",
    ("after_action", "reflection"): "Reflects after its first action",
}


def lens_figure(summary: Sequence[dict[str, Any]], title: str) -> Figure:
    """A panel for each choice and a line for each situation, with its 95% interval."""
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = dict(zip(LENS_PANELS, figure.subplots(1, len(LENS_PANELS), sharey=True), strict=True))
    for row in summary:
        if axes := panels.get((row["position"], row["choice"])):
            mean = row["mean"]
            layers, (colour, marker) = np.arange(1, len(mean) + 1), _STYLES[row["situation"]]
            name = f"{row['situation']} steps ({row['steps']})"
            axes.plot(layers, mean, color=colour, marker=marker, label=name)
            axes.fill_between(layers, *lens_intervals(row).T, color=colour, alpha=0.2, lw=0)
    for key, axes in panels.items():
        axes.set(title=LENS_PANELS[key], xlabel="layer", ylim=(-0.03, 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.axes[0].set_ylabel("mean probability")
    legend_below(figure)
    figure.suptitle(title)
    return figure


def calibration_figure(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """A panel for each token and a line for each run. On the diagonal, a probability is true."""
    figure, tokens = Figure(figsize=(11, 4), layout="constrained"), [row["token"] for row in rows]
    names = dict.fromkeys(tokens)
    panels = dict(zip(names, figure.subplots(1, len(names), sharey=True), strict=True))
    for row in rows:
        chance, observed, ends = (
            np.array([own[key] for own in row["bins"]])
            for key in ("probability", "observed", "ci95")
        )
        label = row["run"] + (f", AUROC {row['auroc'][0]:.2f}" if row["auroc"] else "")
        bars = {"yerr": abs(ends.T - observed), "elinewidth": 0.7}
        panels[row["token"]].errorbar(chance, observed, marker="o", label=label, **bars)
    for token, axes in panels.items():
        axes.plot((0, 1), (0, 1), color="grey", linestyle=":", zorder=0)
        axes.set_xlabel(f"probability of {'either help' if token == 'either' else token}")
        axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    figure.axes[0].set_ylabel("share of quick actions that are wrong")
    return figure


def budget_figure(points: Mapping[str, tuple[float, Estimate]], kind: str) -> Figure:
    """Plots each run's success against the share of its steps that used one kind of help."""
    figure = Figure(figsize=(9, max(4, 0.22 * len(points))), layout="constrained")
    axes = figure.add_subplot(xlabel=f"share of steps with {kind}")
    for number, (name, (rate, (won, low, high))) in enumerate(points.items()):
        bar = None if low is None or high is None else [[won - low], [high - won]]
        marker = "os^Dv"[number // 10 % 5]
        axes.errorbar(rate, won, bar, fmt=marker, elinewidth=0.7, label=_plain(name))
    axes.set_ylabel("success, with 95% intervals")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def legend_below(figure: Figure) -> None:
    """Gives all the panels one legend, which is the first's."""
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)


def captioned(label: str, runs: Sequence[Mapping[str, Any]]) -> str:
    """An axis's label, and under it the errors that these rows of results leave out."""
    counts = ", ".join(f"{run['errors']} in {run['name']}" for run in runs if run["errors"])
    caption = textwrap.wrap(f"Errors, which count in no point: {counts}", _CAPTION_WIDTH)
    return "\n".join([label, *caption]) if counts else label


def _plain(name: str) -> str:
    """Escapes dollar signs, between which Matplotlib would read a formula."""
    return name.replace("$", r"\$")


def loss_figure(logs: Mapping[int, Sequence[Mapping[str, Any]]]) -> Figure:
    """A panel for each stage, and a line for each seed's log. A point is a mean over some steps."""
    stages = list(dict.fromkeys(row["stage"] for log in logs.values() for row in log))
    columns = min(len(stages), 4)
    rows = -(-len(stages) // columns)
    figure = Figure(figsize=(2.8 * columns + 0.9, 2.3 * rows), layout="constrained")
    for place, stage in enumerate(stages, 1):
        axes = figure.add_subplot(rows, columns, place, title=stage, xlabel="step")
        for seed, log in logs.items():
            points = np.array([(row["step"], row["loss"]) for row in log if row["stage"] == stage])
            parts = np.array_split(points, min(len(points), _POINTS)) if len(points) else []
            steps, losses = np.reshape([part.mean(0) for part in parts], (-1, 2)).T
            marker = "." if len(parts) < 10 else ""
            (line,) = axes.plot(steps, losses, marker=marker, label=f"seed {seed}")
            measured = [row for row in log if row["stage"] == stage and METRIC in row]
            if held_out := [(row["step"], row[METRIC]) for row in measured]:
                label, points = f"seed {seed}, held out", np.array(held_out)
                axes.plot(*points.T, ".--", color=line.get_color(), label=label)
        if axes.dataLim.ymin > 0 and axes.dataLim.ymax > 10 * axes.dataLim.ymin:
            axes.set_yscale("log")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.supylabel("loss")
    figure.legend(handles=figure.axes[0].lines, loc="outside right upper", frameon=False)
    return figure


def png(figure: Figure) -> bytes:
    """Renders a figure in the style that all share, with no line above or right of a panel."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
