"""The figures of a run of episodes, as `results.json` holds them."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import Any

from jaxplan.core.records import Episode

_Z95 = statistics.NormalDist().inv_cdf(0.975)


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Every episode counts, however it ended. The three rates are shares of all steps."""
    steps = [step for episode in episodes for step in episode.steps]
    wins = sum(episode.success for episode in episodes)
    by_type = collections.defaultdict(list)
    for episode in episodes:
        by_type[episode.task_type].append(episode)
    return {
        "split": episodes[0].split,
        "episodes": len(episodes),
        "success": wins / len(episodes),
        "reward": statistics.fmean(episode.reward for episode in episodes),
        "knowledge_rate": _share([step.situation == "knowledgeable" for step in steps]),
        "reflection_rate": _share([step.situation == "slow" for step in steps]),
        "invalid_rate": _share([not step.valid for step in steps]),
        "ci95": wilson_interval(wins, len(episodes)),
        "steps": len(steps) / len(episodes),
        "endings": dict(collections.Counter(episode.ending for episode in episodes)),
        "success_by_type": {
            name: _share([e.success for e in group]) for name, group in sorted(by_type.items())
        },
        "reward_by_type": {
            name: statistics.fmean(e.reward for e in group)
            for name, group in sorted(by_type.items())
        },
        "metrics": _mean_metrics(episodes),
    }


def _mean_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """An episode with none, such as one that never acted, scores 0 on each."""
    names = sorted({name for episode in episodes for name in episode.metrics})
    scores = [episode.metrics or dict.fromkeys(names, 0.0) for episode in episodes]
    return {n: statistics.fmean(own[n] for own in scores if n in own) for n in names}


def wilson_interval(wins: int, trials: int) -> list[float]:
    """The 95% interval of a success rate, which stays sensible near 0 and 1."""
    centre = (wins + _Z95**2 / 2) / (trials + _Z95**2)
    half = _Z95 * math.sqrt(wins * (trials - wins) / trials + _Z95**2 / 4) / (trials + _Z95**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags) if flags else 0.0
