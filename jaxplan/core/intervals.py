"""Intervals for one seed."""

import math
import statistics
from collections.abc import Sequence

_Z95 = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(wins: float, trials: int) -> list[float]:
    """The 95% interval of a success rate, which stays sensible near 0 and 1."""
    centre = (wins + _Z95**2 / 2) / (trials + _Z95**2)
    half = _Z95 * math.sqrt(wins * (trials - wins) / trials + _Z95**2 / 4) / (trials + _Z95**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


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
