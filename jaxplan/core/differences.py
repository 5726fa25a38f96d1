"""Confidence intervals and p-values for the difference between two runs on the same tasks.

An interval holds the values that its test can't reject, so it leaves out 0 exactly when the p-value
is below 0.05. `changes` has a row for each seed and a column for each task. With several seeds, the
tasks' margin and the seeds' add in quadrature.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # It loads each of its modules on first use.

_LEVEL, _LEAST_P = 0.05, 1e-12
_QUANTILES = (np.arange(128) + 0.5) / 128

# (a value for each task, a two-sided level) -> how far below their mean its interval reaches
_Margin = Callable[[np.ndarray, float], float]


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    p_value: float


def success_change(changes: np.ndarray) -> Difference:
    """Tests a change in success. For one seed, it is McNemar's exact test, and its interval."""
    helped, hurt, _ = _counts(changes.mean(0))
    p_value = (
        2 * scipy.special.betainc(max(helped, hurt), min(helped, hurt) + 1, 0.5)
        if helped + hurt
        else 1
    )
    value, low, high, p_value = _difference(changes, _exact_margin, min(1.0, float(p_value)))
    return Difference(value, max(-1.0, low), min(1.0, high), p_value)


def reward_change(changes: np.ndarray) -> Difference | None:
    """Tests a change in reward, by the paired t-test. None if all tasks changed alike."""
    by_task = changes.mean(0)
    if np.allclose(by_task, by_task[0], rtol=0):
        return None
    return _difference(changes, t_margin, float(scipy.stats.ttest_1samp(by_task, 0).pvalue))


def _difference(changes: np.ndarray, margin: _Margin, p_of_tasks: float) -> Difference:
    value, by_task, by_seed = float(changes.mean()), changes.mean(0), changes.mean(1)

    def reach(sign: float, level: float) -> float:
        return math.hypot(margin(sign * by_task, level), t_margin(by_seed, level))

    def past_zero(log_level: float) -> float:
        return reach(math.copysign(1, value), math.exp(log_level)) - abs(value)

    p_value = p_of_tasks
    # The seeds can only widen the interval, so it touches 0 at a level no lower than the tasks'.
    if np.ptp(by_seed) and past_zero(least := math.log(max(p_value, _LEAST_P))) > 0:
        p_value = (
            math.exp(scipy.optimize.brentq(past_zero, least, 0, xtol=1e-8))
            if past_zero(0) < 0
            else 1.0
        )
    return Difference(value, value - reach(1, _LEVEL), value + reach(-1, _LEVEL), p_value)


def t_margin(values: np.ndarray, level: float = _LEVEL) -> float:
    """Half the width of the t-interval of the values' mean, or 0 for a single value."""
    if len(values) < 2:
        return 0.0
    return float(
        -scipy.special.stdtrit(len(values) - 1, level / 2)
        * values.std(ddof=1)
        / math.sqrt(len(values))
    )


def _exact_margin(by_task: np.ndarray, level: float) -> float:
    """The change is T (2B - 1), where T of the tasks differ, and B of those are helped."""
    (helped, hurt, unit), tasks = _counts(by_task), len(by_task)
    differing = min(helped + hurt, tasks)
    if not helped:  # B is 0.
        low = -_beta_quantile(differing + 1, tasks - differing, 1 - level / 2)
        return max(0.0, float(by_task.mean() - unit * low))
    fewest, most = _shares_that_differ(differing, tasks)

    def beyond_the_tail(change: float) -> float:
        shares = (1 + change / (fewest if change > 0 else most)) / 2
        return scipy.special.betainc(helped, hurt + 1, np.clip(shares, 0, 1)).mean() - level / 2

    return max(0.0, float(by_task.mean() - unit * scipy.optimize.brentq(beyond_the_tail, -1, 1)))


def _counts(by_task: np.ndarray) -> tuple[float, float, float]:
    """The tasks helped and hurt, and the size of a change, with the same mean and variance.

    Over several seeds a task can be helped in part. For one seed the size is 1.
    """
    unit = np.square(by_task).sum() / np.abs(by_task).sum() if by_task.any() else 1.0
    return by_task[by_task > 0].sum() / unit, abs(by_task[by_task < 0].sum()) / unit, unit


@functools.lru_cache(1)
def _shares_that_differ(differing: float, tasks: int) -> tuple[np.ndarray, np.ndarray]:
    """T's lower and upper confidence distributions, which are Clopper and Pearson's."""
    fewest = _beta_quantile(differing, tasks - differing + 1, _QUANTILES)
    return fewest, _beta_quantile(differing + 1, tasks - differing, _QUANTILES)


def _beta_quantile(a: float, b: float, shares: np.ndarray | float) -> np.ndarray:
    return scipy.special.betaincinv(a, b, shares) if b else np.ones_like(shares)
