"""The layer lens of a workdir's model, as numbers and as a plot."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from jaxplan.analysis import lens, plots
from jaxplan.analysis.calibration import calibration
from jaxplan.core import files, turns
from jaxplan.core.errors import InputError
from jaxplan.methods.knowself.probe import ProbedEpisode
from jaxplan.model.model import Model
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.pipeline import models
from jaxplan.pipeline.config import base_config
from jaxplan.pipeline.overrides import configured
from jaxplan.pipeline.workdir import Workdir

LENS_DATA = "lens_turns"


def lens_config(workdir: Workdir, overrides: Mapping[str, Any]) -> ConfigDict:
    """Runs the model as its recipe did, on the devices that are here."""
    config = base_config()
    config.model.update(workdir.description()["config"]["model"])
    return configured(config, overrides, "lens")


def labelled_steps(workdir: Workdir) -> list[lens.LabelledStep]:
    """The steps of the held-out episodes that the recipe labelled."""
    if not workdir.data(LENS_DATA).exists():
        raise InputError(
            f"{workdir.path} has no labelled steps. The lens needs a finished KnowSelf recipe."
        )
    return steps_of(map(ProbedEpisode.from_json, files.read_jsonl(workdir.data(LENS_DATA))))


def steps_of(episodes: Iterable[ProbedEpisode]) -> list[lens.LabelledStep]:
    """The labelled steps of episodes whose turns are marked with their situations."""
    steps = []
    for number, episode in enumerate(episodes):
        for history, label in episode.cases():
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


def model_to_read(location: epath.PathLike, config: ConfigDict) -> Model:
    """One that lacks the situation tokens gets them as training would give them."""
    return with_situation_tokens(models.open_model(location, config))


def write_lens(
    workdir: Workdir, run: str | None, config: ConfigDict
) -> tuple[list[dict[str, Any]], epath.Path]:
    """Writes `lens/<run>.json` and `lens/<run>.png`. Returns the rows and the plot's path."""
    steps, run = labelled_steps(workdir), run or workdir.description()["model"]
    model = model_to_read(workdir.checkpoint(run), config)
    measured = lens.measure(model, lens.Steps.of(model, steps), models.packing(config))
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
