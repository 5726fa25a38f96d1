"""Draws a workdir's searches, as far as they have got."""

from collections.abc import Mapping

from etils import epath

from jaxplan.analysis import plots
from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.methods.synworld import search_plots
from jaxplan.methods.synworld.tree import TREE_FILE, Tree
from jaxplan.pipeline.workdir import Workdir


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
        searches(workdir) / name / "tree.png": search_plots.tree_figure(tree, name)
        for name, tree in trees.items()
        if only in (None, name)
    }
    figures[searches(workdir) / "scores.png"] = search_plots.scores_figure(trees, workdir.results())
    for path, figure in figures.items():
        files.write_bytes(path, plots.png(figure))
    return list(figures)
