"""A model's decisions layer by layer, as DataFrames."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from jaxplan.analysis import patching, plots, probing
from jaxplan.analysis.calibration import auroc, over_episodes
from jaxplan.analysis.estimates import lens_intervals
from jaxplan.analysis.lens import CHOICES, POSITIONS, LabelledStep, Lens, Steps, measure
from jaxplan.analysis.tables import Table, as_csv
from jaxplan.core import files
from jaxplan.core.errors import InputError, require_number
from jaxplan.core.extras import import_extra
from jaxplan.core.intervals import ratio_interval
from jaxplan.core.progress import logger
from jaxplan.core.rows import Row
from jaxplan.data.batch import PackingConfig
from jaxplan.data.scoring import read_examples_with
from jaxplan.model.model import Model

if TYPE_CHECKING:
    from pandas import DataFrame

# Where each situation is decided, and the choice that stands for it.
_DECISIONS = {"knowledgeable": (0, 1), "slow": (1, 2)}


def frame(rows: Iterable[Mapping[str, Any]] = ()) -> "DataFrame":
    return import_extra("pandas", "notebooks").DataFrame(list(rows))


class Layers:
    """One model on some labelled steps. Layers count from 1, and intervals are 95%."""

    def __init__(self, model: Model, steps: Sequence[LabelledStep], packing: PackingConfig) -> None:
        self._model, self._labelled, self._packing = model, steps, packing
        self._steps = Steps.of(model, steps)

    def steps(self) -> "DataFrame":
        """The lens: each choice's probability, for each step, position and layer."""
        return frame(self._by_step())

    def save(self, folder: epath.PathLike, title: str = "Situation tokens by layer") -> list[Row]:
        """Writes `lens.png`, `lens.json` and `steps.csv`, and returns the rows of the JSON file."""
        folder, rows = files.absolute(folder), self._lens.summary()
        files.write_json(folder / "lens.json", {"rows": rows})
        files.write_bytes(folder / "lens.png", plots.png(plots.lens_figure(rows, title)))
        steps = as_csv(Table("steps", "", list(self._by_step()), {}))
        files.write_bytes(folder / "steps.csv", steps.encode())
        return rows

    def _by_step(self) -> Iterator[Row]:
        return (
            {"task": step.task, "step": step.number, "situation": step.situation}
            | {"action": step.action, "position": position, "layer": layer}
            | dict(zip(CHOICES, own[p].tolist(), strict=True))
            for step, by_layer in zip(self._labelled, self._lens.probabilities, strict=True)
            for p, position in enumerate(POSITIONS)
            for layer, own in enumerate(by_layer, 1)
        )

    def summary(self) -> "DataFrame":
        """The lens's `mean` for each situation, position, choice and layer."""
        return frame(
            {key: row[key] for key in ("situation", "position", "choice", "steps")}
            | {"layer": layer, "mean": mean, "low": low, "high": high}
            for row in self._lens.summary()
            for layer, (mean, (low, high)) in enumerate(
                zip(row["mean"], lens_intervals(row), strict=True), 1
            )
        )

    def probes(self) -> "DataFrame":
        """How well each situation is told from fast steps, by a `probe` and by the `lens`.

        A probe is scored on episodes that it was not fitted on. `shuffled` is one on false labels.
        """
        steps, rows = self._steps, []
        states = read_examples_with(
            probing.read_states, self._model, steps.examples, self._packing, label="states"
        )
        for situation, (position, choice) in _DECISIONS.items():
            kept = np.isin(steps.situations, (situation, "fast"))
            truth, episodes = steps.situations[kept] == situation, steps.episodes[kept]
            if len(np.unique(episodes[truth] % probing.FOLDS)) < 2 or truth.all():
                logger.warning(f"Too few episodes have {situation} steps and fast ones to probe.")
                continue
            shuffled, folds = np.random.default_rng(0).permutation(truth), episodes % probing.FOLDS
            for layer, own in enumerate(states[kept, position].swapaxes(0, 1)):
                readers = {
                    "probe": (probing.held_out_scores(own, truth, folds), truth),
                    "shuffled": (probing.held_out_scores(own, shuffled, folds), shuffled),
                    "lens": (self._lens.probabilities[kept, layer, position, choice], truth),
                }
                rows += [
                    {"situation": situation, "reader": name, "layer": layer + 1}
                    | _auroc(*scored, episodes)
                    for name, scored in readers.items()
                ]
        if not rows:
            raise InputError(f"No situation has enough steps for a probe. {_MORE}")
        return frame(rows)

    def patching(self, pairs: int = 64) -> "DataFrame":
        """The probability of asking for a rule, once a step has another's state after a layer.

        `effect` is the share of the way from its `own` to the `source`'s that it has moved. After
        the last layer that is 1 by construction.
        """
        require_number("pairs", pairs, least=2)
        asks, rows = self._lens.probabilities[:, -1, 0, 1].astype(float), []
        for into, source in (("fast", "knowledgeable"), ("knowledgeable", "fast")):
            chosen = patching.pairs_of(self._steps, into, source, pairs)
            if len(chosen) < 2:
                raise InputError(f"Too few steps are labelled knowledgeable and fast. {_MORE}")
            own, theirs = asks[np.array(chosen).T]
            patched = patching.patched(self._model, self._steps, chosen, self._packing)
            gap = float((theirs - own).mean())
            for layer, after in enumerate(patched.T.astype(float), 1):
                moved = (after - own) - (effect := (after - own).mean() / gap) * (theirs - own)
                ends = ratio_interval((effect + moved / gap).tolist(), [1] * len(chosen)) or ()
                rows.append(
                    {"into": into, "layer": layer, "pairs": len(chosen), "own": own.mean()}
                    | {"source": theirs.mean(), "patched": after.mean(), "effect": effect}
                    | dict(zip(("low", "high"), ends, strict=True))
                )
        return frame(rows)

    @functools.cached_property
    def _lens(self) -> Lens:
        return measure(self._model, self._steps, self._packing)


_MORE = "Give more episodes, which for a recipe is a higher lens.episodes."


def _auroc(scores: np.ndarray, truth: np.ndarray, episodes: np.ndarray) -> dict[str, Any]:
    estimate = over_episodes(lambda steps: auroc(scores[steps], truth[steps]), episodes)
    return dict(zip(("auroc", "low", "high"), estimate or (), strict=True))
