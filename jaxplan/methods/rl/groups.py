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
from jaxplan.methods.rl.steps import step_advantages


@dataclasses.dataclass(frozen=True)
class Rollout:
    """One of the episodes of a `group`, and its `reward` with prices and bonuses.

    For each step it may have the discounted return, and how many tokens were written by its end.
    """

    group: int
    episode: Episode
    reward: float
    traces: Sequence[Trace]
    returns: Sequence[float] = ()
    step_ends: Sequence[int] = ()

    def to_json(self) -> dict[str, Any]:
        traces = [vars(trace) for trace in self.traces]
        return vars(self) | {"episode": self.episode.to_json(), "traces": traces}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        traces = [Trace(**trace) for trace in row["traces"]]
        episode, by_step = Episode.from_json(row["episode"]), ("returns", "step_ends")
        return cls(row["group"], episode, row["reward"], traces, *(row.get(k, ()) for k in by_step))

    def scored(self) -> tuple[ScoredTokens, ...]:
        return tuple(trace.scored() for trace in self.traces)

    def by_token(self, advantage: float, of_steps: Sequence[float] = ()) -> np.ndarray:
        """Each written token's advantage: the episode's, and that of the step that it is in."""
        own = np.full(sum(len(trace.written) for trace in self.traces), advantage)
        spans = itertools.pairwise((0, *self.step_ends))
        for (start, end), extra in zip(spans, of_steps, strict=False):
            own[start:end] += extra
        return own

    def with_advantage(
        self, advantage: np.ndarray, old: Sequence[float], reference: Sequence[float]
    ) -> tuple[ScoredTokens, ...]:
        inputs = np.column_stack([advantage, old, reference]).astype(np.float32)
        cuts = np.cumsum([len(trace.written) for trace in self.traces])[:-1]
        return tuple(map(Trace.scored, self.traces, np.split(inputs, cuts)))


def with_advantages(
    rollouts: Sequence[Rollout], step_weight: float = 0.0
) -> list[tuple[Rollout, np.ndarray]]:
    """Gives each rollout its tokens' advantages, and drops the groups in which all are 0.

    If that is all of them, one episode stays, so that the step has tokens to divide by. An episode
    that its environment broke says nothing of the policy, and is no part of its group.
    """
    sound = [r for r in rollouts if r.traces and r.episode.ending != "error"]
    kept: list[tuple[Rollout, np.ndarray]] = []
    for _, members in itertools.groupby(sound, lambda rollout: rollout.group):
        group = list(members)
        of_episodes = advantages([rollout.reward for rollout in group])
        of_steps = step_advantages([r.episode for r in group], [r.returns for r in group])
        own = [
            rollout.by_token(whole, [step_weight * each for each in steps])
            for rollout, whole, steps in zip(group, of_episodes, of_steps, strict=True)
        ]
        if any(map(np.any, own)):
            kept += zip(group, own, strict=True)
    return kept or [(rollout, rollout.by_token(0.0)) for rollout in sound[:1]]
