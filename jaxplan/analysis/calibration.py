"""How well a score tells two kinds of step apart, and whether a probability can be believed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from jaxplan.analysis.estimates import Estimate
from jaxplan.core.intervals import wilson_interval

_RESAMPLES = 500
# Most steps have a probability near 0, so the bins are finer there.
_EDGES = (0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9)


def auroc(scores: np.ndarray, truth: np.ndarray) -> float:
    """The chance that a true step outscores a false one, where a tie is half. NaN without both."""
    if truth.all() or not truth.any():
        return np.nan
    true, false = scores[truth], scores[~truth]
    return stats.mannwhitneyu(true, false, method="asymptotic").statistic / (len(true) * len(false))


def over_episodes(figure: Callable[[np.ndarray], float], episodes: np.ndarray) -> Estimate | None:
    """Bootstraps a figure's interval by resampling episodes. `figure` takes steps' indices."""
    if np.isnan(value := figure(np.arange(len(episodes)))):
        return None
    groups = [np.flatnonzero(episodes == episode) for episode in np.unique(episodes)]
    draws = np.random.default_rng(0).integers(len(groups), size=(_RESAMPLES, len(groups)))
    resampled = [figure(np.concatenate([groups[n] for n in draw])) for draw in draws]
    return Estimate(float(value), *np.nanquantile(resampled, (0.025, 0.975)).tolist())


def calibration(chances: np.ndarray, truth: np.ndarray, episodes: np.ndarray) -> dict[str, Any]:
    """Measures how well chances predict the truth. `error` is the expected calibration error."""
    places = np.digitize(chances, _EDGES)
    bins: list[dict[str, Any]] = [
        {
            "steps": len(own),
            "probability": float(chances[own].mean()),
            "observed": float(truth[own].mean()),
            "ci95": wilson_interval(int(truth[own].sum()), len(own)),
        }
        for own in (np.flatnonzero(places == place) for place in np.unique(places))
    ]
    gaps = sum(own["steps"] * abs(own["probability"] - own["observed"]) for own in bins)
    return {
        "auroc": over_episodes(lambda steps: auroc(chances[steps], truth[steps]), episodes),
        "error": gaps / len(truth),
        "brier": float(np.mean((chances - truth) ** 2)),
        "bins": bins,
    }
