"""ETO's data (Song et al. 2024, arXiv 2403.02502): whole trajectories, the expert's preferred."""

from collections.abc import Iterable, Mapping

from jaxplan.core.records import Episode, History, Pair
from jaxplan.data.layouts.episodes import chat_of

_OPENING = 3  # The instruction, its reply, and the task.


def trajectory_pairs(expert: Mapping[str, History], explored: Iterable[Episode]) -> list[Pair]:
    """The expert won each of its tasks, so the rewards differ where the agent lost."""
    pairs = []
    for episode in explored:
        if episode.steps and not episode.success and episode.ending != "error":
            lost, won = chat_of(episode), tuple(expert[episode.task])
            sides = won[_OPENING:], lost.messages[_OPENING:]
            pairs.append(Pair(lost.messages[:_OPENING], *sides, source=lost.source))
    return pairs
