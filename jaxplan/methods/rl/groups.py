"""From groups of episodes to the examples of a policy gradient."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxplan import Episode
from jaxplan.core.chat import ScoredTokens
from jaxplan.methods.rl.explorer import Trace
from jaxplan.methods.rl.rewards import advantages


@dataclasses.dataclass(frozen=True)
class Rollout:
    """One of the episodes of a `group`, and its `reward` with prices and bonuses."""

    group: int
    episode: Episode
    reward: float
    traces: Sequence[Trace]

    def to_json(self) -> dict[str, Any]:
        traces = [vars(trace) for trace in self.traces]
        return vars(self) | {"episode": self.episode.to_json(), "traces": traces}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        traces = [Trace(**trace) for trace in row["traces"]]
        return cls(row["group"], Episode.from_json(row["episode"]), row["reward"], traces)

    def scored(self) -> tuple[ScoredTokens, ...]:
        return tuple(trace.scored() for trace in self.traces)

    def with_advantage(
        self, advantage: float, old: Sequence[float], reference: Sequence[float]
    ) -> tuple[ScoredTokens, ...]:
        inputs = np.column_stack([np.full(len(old), advantage), old, reference]).astype(np.float32)
        cuts = np.cumsum([len(trace.written) for trace in self.traces])[:-1]
        return tuple(map(Trace.scored, self.traces, np.split(inputs, cuts)))


def with_advantages(rollouts: Sequence[Rollout]) -> list[tuple[Rollout, float]]:
    """Gives each rollout its advantage, and drops the groups whose rewards are all equal.

    If that is all of them, one episode stays, so that the step has tokens to divide by. An episode
    that its environment broke says nothing of the policy, and is no part of its group.
    """
    sound = [r for r in rollouts if r.traces and r.episode.ending != "error"]
    kept: list[tuple[Rollout, float]] = []
    for _, members in itertools.groupby(sound, lambda rollout: rollout.group):
        group = list(members)
        if any(own := advantages([rollout.reward for rollout in group])):
            kept += zip(group, own, strict=True)
    return kept or [(rollout, 0.0) for rollout in sound[:1]]
