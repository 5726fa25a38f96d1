"""The state knowledge base, and the distribution of next verbs that it gives for a state."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxplan.core import turns
from jaxplan.knowledge.similarity import TextIndex

MOST_RETRIEVED = 3000


@dataclasses.dataclass(frozen=True)
class Transition:
    state: str
    previous_action: str
    next_action: str


class StateBase:
    """The expert's transitions. A lookup retrieves the `share` whose states are nearest."""

    def __init__(self, transitions: Sequence[Transition], share: float) -> None:
        by_state = collections.defaultdict(list)
        for step in transitions:
            verbs = turns.verb(step.previous_action), turns.first_word(step.next_action)
            by_state[step.state].append(verbs)
        self._index = TextIndex(list(by_state))
        self._verb_pairs = [collections.Counter(pairs) for pairs in by_state.values()]
        self._retrieved = min(MOST_RETRIEVED, max(1, round(share * len(transitions))))
        self.verbs = sorted({turns.first_word(step.next_action) for step in transitions} - {""})

    def next_verbs(self, state: str, previous_action: str | None) -> dict[str, float]:
        """p_know: each verb's share of the neighbours that came after the same verb, if any did."""
        similarities = self._index.similarities(state)
        weights: dict[str, float] = collections.defaultdict(float)
        room = self._retrieved
        for nearest in np.argsort(-similarities, kind="stable"):
            if room <= 0 or similarities[nearest] <= 0:
                break
            pairs = self._verb_pairs[nearest]
            # Equal states are equally near, so those that don't all fit count in proportion.
            fitting, room = min(1, room / pairs.total()), room - pairs.total()
            for (previous, following), count in pairs.items():
                if previous == turns.verb(previous_action) and following:
                    weights[following] += fitting * count
        return {verb: weight / sum(weights.values()) for verb, weight in weights.items()}
