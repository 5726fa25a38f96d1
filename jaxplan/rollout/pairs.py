"""Preference pairs of whole episodes."""

from collections.abc import Iterable, Mapping

from jaxplan.core import turns
from jaxplan.core.records import Episode, History, Pair
from jaxplan.data.layouts.episodes import chat_of


def trajectory_pairs(expert: Mapping[str, History], explored: Iterable[Episode]) -> list[Pair]:
    """Pairs each episode that the agent lost with the expert's winning one on that task."""
    pairs = []
    for episode in explored:
        if episode.steps and not episode.success and episode.ending != "error":
            lost, won = chat_of(episode), tuple(expert[episode.task])
            start = turns.task_start(lost.messages) + 1
            sides = won[turns.task_start(won) + 1 :], lost.messages[start:]
            pairs.append(Pair(lost.messages[:start], *sides, source=lost.source))
    return pairs
