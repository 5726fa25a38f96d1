"""Success against calls for help, as their price or the world model's noise varies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxplan.analysis.plots import captioned, legend_below
from jaxplan.rollout.metrics import help_figure

Row = Mapping[str, Any]

_BLUE, _ORANGE, _GREY = "#0072B2", "#E69F00", "#777777"


def price_figure(results: Sequence[Row], priced: Sequence[str]) -> Figure:
    def calls(row: Row) -> float:
        return sum(help_figure(row, kind, "calls") for kind in priced)

    figure, panels = _panels(results, "After RL at each price of a call")
    for axes, rows in panels:
        _curve(axes, [row for row in rows if "price" in row], "price", calls)
        for start in (row for row in rows if row["name"] == "start"):
            _points(axes, [start], calls, color=_ORANGE, marker="s", ls="", label="before RL")
    legend_below(figure)
    return figure


def noise_figure(results: Sequence[Row]) -> Figure:
    figure, panels = _panels(results, "The learned agent, as its world model gets noisier")
    for axes, rows in panels:
        _curve(axes, [row for row in rows if "noise" in row], "noise", lambda r: r["simulations"])
        for row in (row for row in rows if row["name"] == "invisible"):
            axes.axhline(row["success"], color=_GREY, ls="--", label="invisible")
    legend_below(figure)
    return figure


def _panels(results: Sequence[Row], title: str) -> tuple[Figure, list[tuple[Axes, list[Row]]]]:
    """Makes a figure with a panel for each environment, on the last split."""
    last = [row for row in results if row["split"] == results[-1]["split"]]
    names = list(dict.fromkeys(row["env"] for row in last))
    figure = Figure(figsize=(5.2 * len(names), 4.2), layout="constrained")
    figure.suptitle(title)
    panels = []
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        rows = [row for row in last if row["env"] == name]
        axes.set(title=f"{name}, {last[0]['split']}", xlabel=captioned("calls an episode", rows))
        axes.set_ylabel("success, with 95% intervals")
        axes.margins(0.12)
        panels.append((axes, rows))
    return figure, panels


def _curve(axes: Axes, rows: list[Row], key: str, calls: Callable[[Row], float]) -> None:
    rows.sort(key=lambda row: row[key])
    _points(axes, rows, calls, color=_BLUE, marker="o", label=f"at the {key} shown")
    for number, row in enumerate(rows):
        place, offset = (calls(row), row["success"]), (6, 6 if number % 2 else -12)
        axes.annotate(f"{row[key]:g}", place, offset, textcoords="offset points", color=_BLUE)


def _points(axes: Axes, rows: list[Row], calls: Callable[[Row], float], **style: Any) -> None:
    spans = [[abs(row["ci95"][end] - row["success"]) for row in rows] for end in (0, 1)]
    wins = [row["success"] for row in rows]
    axes.errorbar(list(map(calls, rows)), wins, spans, elinewidth=0.6, **style)
