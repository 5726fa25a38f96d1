"""KnowAgent's self-learning: which of its own trajectories an agent goes on to train on."""

import collections
from collections.abc import Iterable, Mapping

from jaxplan import Environment, Episode
from jaxplan.core.action_knowledge import ActionKnowledge
from jaxplan.rollout.metrics import judged


def filtered(
    episodes: Iterable[Episode], knowledge: ActionKnowledge, env: Environment
) -> tuple[list[Episode], collections.Counter[str]]:
    """The wins with no invalid or misordered action, and a count of each reason to drop one."""
    kept, dropped = [], collections.Counter[str]()
    for episode in episodes:
        verdicts = judged(episode, knowledge, env) if knowledge else []
        if not episode.success:
            dropped["lost"] += 1
        elif episode.counts.get("cut_replies"):
            dropped["cut off"] += 1
        elif "unknown" in verdicts or (knowledge and not all(s.valid for s in episode.steps)):
            dropped["invalid"] += 1
        elif "misordered" in verdicts:
            dropped["misordered"] += 1
        else:
            kept.append(episode)
    return kept, dropped


def merged(earlier: Mapping[str, Episode], new: Iterable[Episode]) -> dict[str, Episode]:
    """Adds trajectories to the pool. Of two on a task the shorter stays, or else the newer."""
    pool = dict(earlier)
    for episode in new:
        if episode.task not in pool or len(episode.steps) <= len(pool[episode.task].steps):
            pool[episode.task] = episode
    return pool
