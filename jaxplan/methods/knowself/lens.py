"""The layer lens of a workdir's model, as numbers and as a plot."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxplan import InputError, with_situation_tokens
from jaxplan.analysis import lens, plots
from jaxplan.analysis.calibration import calibration
from jaxplan.core import files, turns
from jaxplan.data.batch import PackingConfig
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.pipeline.models import Loader
from jaxplan.pipeline.workdir import Workdir

LENS_DATA = "lens_turns"


def as_trained(workdir: Workdir) -> dict[str, Any]:
    """The config keys that run a model as its recipe did."""
    stored = workdir.description()["config"]["model"]
    return {f"model.{key}": value for key, value in stored.items() if key != "source"}


def labelled_steps(workdir: Workdir) -> list[lens.LabelledStep]:
    """The steps of the held-out episodes that the recipe labelled."""
    if not workdir.data(LENS_DATA).exists():
        raise InputError(
            f"{workdir.path} has no labelled steps. The lens needs a finished KnowSelf recipe."
        )
    return steps_of(map(ProbedEpisode.from_json, workdir.read_data(LENS_DATA)))


def steps_of(episodes: Iterable[ProbedEpisode]) -> list[lens.LabelledStep]:
    """The labelled steps of episodes whose turns are marked with their situations.

    A fact counts only where it first comes up, since later the history holds it.
    """
    steps = []
    for number, episode in enumerate(episodes):
        for history, label in episode.new_cases():
            turn = episode.messages[label.index].content
            step = lens.LabelledStep(
                history=history,
                situation=label.situation,
                first_try=label.attempt if label.situation == "slow" else turn,
                plain_turn=turns.plain_turn(label.advice.thought, label.advice.action),
                episode=number,
                task=episode.task,
                number=label.index // 2,
                action=label.advice.action,
            )
            steps.append(step)
    return steps


def write_lens(
    workdir: Workdir, run: str | None, loader: Loader, packing: PackingConfig
) -> tuple[list[dict[str, Any]], epath.Path]:
    """Writes `lens/<run>.json` and `lens/<run>.png`. Returns the rows and the plot's path."""
    steps, run = labelled_steps(workdir), run or workdir.description()["model"]
    model = with_situation_tokens(loader.open(workdir.checkpoint(run)))
    measured = lens.measure(model, lens.Steps.of(model, steps), packing)
    rows, plot = measured.summary(), lens_plot(workdir, run)
    files.write_json(plot.with_suffix(".json"), {"rows": rows})
    title = f"Situation tokens by layer: {run}, in {workdir.path.name}"
    files.write_bytes(plot, plots.png(plots.lens_figure(rows, title)))
    return rows, plot


def write_awareness(workdir: Workdir, steps: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """For each run's steps: how well each probability of help foretells a wrong quick action."""
    rows = []
    for run, own in steps.items():
        wrong, tasks = (np.array([step[key] for step in own]) for key in ("wrong", "task"))
        for token in ("knowledge", "reflection", "either"):
            figures = calibration(np.array([step[token] for step in own]), wrong, tasks)
            counts = {"steps": len(wrong), "wrong": int(wrong.sum())}
            rows.append({"run": run, "token": token} | counts | figures)
    files.write_json(workdir.awareness_file, {"rows": rows})
    files.write_bytes(lens_plot(workdir, "awareness"), plots.png(plots.calibration_figure(rows)))


def lens_plot(workdir: Workdir, run: str) -> epath.Path:
    return workdir.path / "lens" / f"{run}.png"
