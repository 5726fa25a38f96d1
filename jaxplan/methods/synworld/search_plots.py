"""Draws a workdir's searches, as far as they have got."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxplan import InputError
from jaxplan.analysis import plots
from jaxplan.core import files
from jaxplan.methods.synworld.tree import TREE_FILE, Tree
from jaxplan.pipeline.workdir import Workdir

_BLUE, _GREY = "#0072B2", "#999999"


def searches(workdir: Workdir) -> epath.Path:
    return workdir.path / "searches"


def stored_trees(workdir: Workdir) -> dict[str, Tree]:
    folders = sorted(searches(workdir).iterdir()) if searches(workdir).exists() else []
    trees = {f.name: Tree.load(f) for f in folders if (f / TREE_FILE).exists()}
    if not trees:
        raise InputError(f"{workdir.path} holds no search. Give the workdir of a SynWorld recipe.")
    return trees


def draw_searches(
    workdir: Workdir, trees: Mapping[str, Tree], only: str | None = None
) -> list[epath.Path]:
    """The scores of all searches, and the tree of each, or `only` of one."""
    figures = {
        searches(workdir) / name / "tree.png": tree_figure(tree, name)
        for name, tree in trees.items()
        if only in (None, name)
    }
    figures[searches(workdir) / "scores.png"] = scores_figure(trees, workdir.results())
    for path, figure in figures.items():
        files.write_bytes(path, plots.png(figure))
    return list(figures)


def tree_figure(tree: Tree, title: str) -> Figure:
    """Each node's number and score, with the path to the best one marked."""
    order, best = list(tree.walk()), tree.path(tree.best())
    leaves = [index for index in order if not tree.children(index)]
    rows = {leaf: float(row) for row, leaf in enumerate(leaves)}
    for index in reversed(order):
        if index not in rows:
            rows[index] = statistics.fmean(rows[child] for child in tree.children(index))
    places = {index: (len(tree.path(index)) - 1, -rows[index]) for index in order}
    depth = max(x for x, _ in places.values())
    figure = Figure(figsize=(max(5, 1.1 * (depth + 1)), 0.45 * len(leaves) + 1), layout="tight")
    axes = figure.subplots()
    for index, place in places.items():
        node, colour = tree.nodes[index], _BLUE if index in best else _GREY
        if node.parent is not None:
            line = zip(places[node.parent], place, strict=True)
            axes.plot(*line, color=colour, lw=2 if index in best else 1)
        label = f"{index}: {'…' if node.score is None else f'{node.score:.2f}'}"
        box = {"boxstyle": "round", "fc": "white", "ec": colour}
        axes.text(*place, label, ha="center", va="center", bbox=box)
    axes.set(xlim=(-0.5, depth + 0.5), ylim=(0.4 - len(leaves), 0.6))
    axes.set_title(f"{title}: node and score on the scenarios")
    axes.axis("off")
    return figure


def scores_figure(trees: Mapping[str, Tree], results: Sequence[Mapping[str, Any]]) -> Figure:
    """The searches' progress, and the test's reward against whichever counts were varied."""
    last = [row for row in results if row["split"] == results[-1]["split"]]
    sweeps = [k for k in ("iterations", "scenarios") if any(r["name"].startswith(k) for r in last)]
    figure = Figure(figsize=(4.6 * (1 + len(sweeps)), 3.8), layout="constrained")
    progress, *others = figure.subplots(1, 1 + len(sweeps), sharey=True, squeeze=False)[0]
    # SynWorld's own comes first, for the colour that it has in the other panels.
    for name, tree in sorted(trees.items(), key=lambda item: item[0] != "synworld"):
        scores = [node.score for node in tree.nodes if node.score is not None]
        if not name.startswith("scenarios"):
            progress.plot(list(itertools.accumulate(scores, max)), marker=".", label=name)
    progress.set(title="Best so far, on the scenarios", xlabel="iterations", ylabel="mean reward")
    progress.set_ylim(-0.03, 1.03)
    progress.legend(frameon=False)
    for axes, key in zip(others, sweeps, strict=True):
        _sweep(axes, key, last)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _sweep(axes: Axes, key: str, results: Sequence[Mapping[str, Any]]) -> None:
    rows = [r for r in results if r["name"] in ("base", "synworld") or r["name"].startswith(key)]
    axes.set(title="synworld on the test, with 95% intervals", xlabel=plots.captioned(key, rows))
    rows = sorted((row for row in rows if row["reward"] is not None), key=lambda r: r.get(key, 0))
    counts = [row.get(key, 0) for row in rows]
    intervals = [row["intervals"]["reward"] or [row["reward"]] * 2 for row in rows]
    axes.plot(counts, [row["reward"] for row in rows], color=_BLUE, marker="o")
    low, high = ([ends[side] for ends in intervals] for side in (0, 1))
    axes.fill_between(counts, low, high, color=_BLUE, alpha=0.2, lw=0)
