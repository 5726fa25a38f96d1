"""The layer lens of a workdir's model, as numbers and as a plot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from jaxplan.analysis import lens, plots
from jaxplan.analysis.calibration import calibration
from jaxplan.core import files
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


def labelled_steps(workdir: Workdir) -> list[ProbedEpisode]:
    """The held-out episodes that the recipe labelled."""
    if not workdir.data(LENS_DATA).exists():
        raise InputError(
            f"{workdir.path} has no labelled steps. The lens needs a finished KnowSelf recipe."
        )
    return [ProbedEpisode.from_json(row) for row in files.read_jsonl(workdir.data(LENS_DATA))]


def model_to_read(location: epath.PathLike, config: ConfigDict) -> Model:
    """One that lacks the situation tokens gets them as training would give them."""
    return with_situation_tokens(models.open_model(location, config))


def write_lens(
    workdir: Workdir, run: str | None, config: ConfigDict
) -> tuple[list[dict[str, Any]], epath.Path]:
    """Writes `lens/<run>.json` and `lens/<run>.png`. Returns the rows and the plot's path."""
    episodes, run = labelled_steps(workdir), run or workdir.description()["model"]
    model = model_to_read(workdir.checkpoint(run), config)
    measured = lens.measure(model, lens.Steps.of(model, episodes), models.packing(config))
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
