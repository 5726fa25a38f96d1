"""Plots of results say which episodes their points leave out."""

from dataclasses import replace

import pytest

from jaxplan.analysis import help_plots
from jaxplan.methods.synworld import search_plots
from jaxplan.methods.synworld.tree import Tree
from jaxplan.rollout.metrics import summarise
from tests.stored_runs import episode


def row(name, errors, **details):
    """The first five of ten games are won, and the last `errors` never end."""
    played = [episode(n, won=n < 5) for n in range(10)]
    played[10 - errors :] = [replace(each, ending="error") for each in played[10 - errors :]]
    return {"name": name, "env": "rooms", **summarise(played), **details}


@pytest.mark.parametrize(
    "draw",
    [help_plots.noise_figure, lambda rows: help_plots.price_figure(rows, ["knowledge"])],
)
def test_a_curve_names_the_runs_that_had_errors(draw):
    rows = [row("low", 0, noise=0, price=0), row("high", 2, noise=1, price=1)]
    (axes,) = draw(rows).axes
    assert list(axes.lines[0].get_ydata()) == [5 / 10, 5 / 8]
    assert axes.get_xlabel() == "calls an episode\nErrors, which count in no point: 2 in high"
    assert draw(rows[:1]).axes[0].get_xlabel() == "calls an episode"


def test_a_sweep_is_drawn_without_a_run_that_has_only_errors():
    rows = [row("base", 0), row("iterations_1", 10, iterations=1), row("synworld", 0, iterations=2)]
    _, sweep = search_plots.scores_figure({"synworld": Tree()}, rows).axes
    assert list(sweep.lines[0].get_xdata()) == [0, 2]
    assert sweep.get_xlabel().replace("\n", " ").endswith("10 in iterations_1")
