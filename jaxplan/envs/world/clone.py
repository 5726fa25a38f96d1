"""The world model that is a copy of the environment."""

import contextlib
import dataclasses
import random
from collections.abc import Sequence

from jaxplan.core.protocols import Query
from jaxplan.core.records import Outcome


@dataclasses.dataclass(frozen=True)
class Clone:
    """Plays a plan on a copy. `noise` is the chance that it swaps an action for another."""

    noise: float = 0.0

    async def predict(self, query: Query) -> Sequence[Outcome]:
        rng, outcomes = random.Random(query.seed), []
        with contextlib.closing(query.imagine(query.seed)) as env:
            for action in query.actions:
                if rng.random() < self.noise:
                    others = [other for other in env.admissible_actions() if other != action]
                    action = rng.choice(others or [action])
                outcomes.append(outcome := env.step(action))
                if outcome.done or not outcome.valid:
                    break
        return outcomes
