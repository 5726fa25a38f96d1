"""Linear probes: whether a layer's state tells two kinds of step apart, whatever it would say."""

import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import linalg

from jaxplan.analysis.lens import read_positions
from jaxplan.data.batch import MicroBatch
from jaxplan.data.scoring import run_forest
from jaxplan.model.decoder import Params
from jaxplan.model.model import ModelSpec

FOLDS = 5
_RIDGE = 0.1


def read_states(
    spec: ModelSpec, params: Params, micro_batch: MicroBatch
) -> Float[Array, "rows slots 2 layers width"]:
    """Each layer's output at the two positions of each step."""
    by_layer = run_forest(spec, params, micro_batch).by_layer
    return by_layer.transpose(1, 2, 0, 3)[read_positions(micro_batch)]


def held_out_scores(
    states: Float[np.ndarray, "steps width"], truth: Bool[np.ndarray, " steps"], folds: np.ndarray
) -> Float[np.ndarray, " steps"]:
    """Each step's score by a ridge regression that was fitted on the other folds.

    It has no intercept, which would score a fold lower the more true steps it holds.
    """
    scores = np.zeros(len(states))
    for fold in np.unique(folds):
        seen = folds != fold
        scaled = (states - states[seen].mean(0)) / (states[seen].std(0) + 1e-6)
        own = scaled[seen].astype(float)
        gram = own.T @ own + _RIDGE * len(own) * np.eye(own.shape[1])
        weights = linalg.solve(gram, own.T @ (truth[seen] - truth[seen].mean()), assume_a="pos")
        scores[~seen] = scaled[~seen] @ weights
    return scores
