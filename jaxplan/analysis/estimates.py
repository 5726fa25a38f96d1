"""Means over tasks and seeds, with intervals that allow for both.

Each array has a row for each seed and a column for each task. With one seed, the figures are those
of `results.json`. With more, the tasks' interval and the seeds' t-interval add in quadrature.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from jaxplan.core.differences import t_margin
from jaxplan.core.intervals import ratio_interval, wilson_interval


class Estimate(NamedTuple):
    """A value and its 95% interval, if the data can give one."""

    value: float
    low: float | None = None
    high: float | None = None


def success_rate(wins: np.ndarray) -> Estimate:
    tasks = wins.shape[1]
    interval = wilson_interval(wins.mean() * tasks, tasks)
    return _with_seeds(wins.mean(), interval, wins.mean(1), 0, 1)


def ratio(amounts: np.ndarray, sizes: np.ndarray, most: float = math.inf) -> Estimate:
    """Estimates a ratio, such as the share of steps with a rule. With sizes of 1, a mean."""
    if not sizes.sum(1).all():
        return Estimate(amounts.sum() / max(sizes.sum(), 1))
    interval = ratio_interval(amounts.mean(0).tolist(), sizes.mean(0).tolist())
    least = 0 if amounts.min() >= 0 else -most
    by_seed = amounts.sum(1) / sizes.sum(1)
    return _with_seeds(amounts.sum() / sizes.sum(), interval, by_seed, least, most)


def lens_intervals(row: Mapping[str, Any]) -> np.ndarray:
    """The 95% interval at each layer, for a row of the lens's summary."""
    half = stats.norm.ppf(0.975) * np.array(row["standard_error"])
    return np.clip(np.column_stack([row["mean"] - half, row["mean"] + half]), 0, 1)


def _with_seeds(
    value: float, interval: Sequence[float] | None, by_seed: np.ndarray, least: float, most: float
) -> Estimate:
    if interval is None:
        return Estimate(float(value))
    half = t_margin(by_seed)
    below, above = (math.hypot(end - value, half) for end in interval)
    return Estimate(*map(float, (value, max(least, value - below), min(most, value + above))))
