"""The 95% confidence intervals of the figures of one run."""

import math
import statistics
from collections.abc import Sequence

_Z95 = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(wins: float, trials: int) -> list[float]:
    """The 95% interval of a success rate. Ties and means over seeds make `wins` a fraction."""
    from statsmodels.stats.proportion import proportion_confint  # It takes a second or two.

    # Without rounding, the interval of no wins starts just above 0.
    return [round(float(end), 15) for end in proportion_confint(wins, trials, method="wilson")]


def ratio_interval(amounts: Sequence[float], sizes: Sequence[float]) -> list[float] | None:
    """The 95% interval of sum(amounts) / sum(sizes), by the delta method over episodes.

    Steps of one episode are not independent, so they can't be counted as trials.
    """
    if len(amounts) < 2 or not sum(sizes):
        return None
    ratio = sum(amounts) / sum(sizes)
    spread = statistics.stdev([a - ratio * size for a, size in zip(amounts, sizes, strict=True)])
    half = _Z95 * spread * math.sqrt(len(amounts)) / sum(sizes)
    own = [a / size for a, size in zip(amounts, sizes, strict=True) if size]
    return [max(ratio - half, min(own)), min(ratio + half, max(own))]
