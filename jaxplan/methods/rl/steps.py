"""GiGPO's step-level advantages (Feng et al. 2025, arXiv 2505.10978).

The steps of a group that start from the same observation are compared by their discounted returns.
"""

import collections
from collections.abc import Sequence

from jaxplan import Episode
from jaxplan.methods.rl.rewards import advantages


def discounted_returns(rewards: Sequence[float], discount: float) -> list[float]:
    returns, later = [], 0.0
    for reward in reversed(rewards):
        returns.append(later := reward + discount * later)
    return returns[::-1]


def step_advantages(
    episodes: Sequence[Episode], returns: Sequence[Sequence[float]]
) -> list[list[float]]:
    """For each step that has a return, that less the mean of those with its observation."""
    anchors = collections.defaultdict(list)
    for n, (episode, own) in enumerate(zip(episodes, returns, strict=True)):
        for t, step in enumerate(episode.steps[: len(own)]):
            anchors[step.observation].append((n, t))
    found: dict[tuple[int, int], float] = {}
    for places in anchors.values():
        found |= dict(zip(places, advantages([returns[n][t] for n, t in places]), strict=True))
    return [[found[n, t] for t in range(len(own))] for n, own in enumerate(returns)]
