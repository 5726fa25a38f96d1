"""The expert's episodes with lookups in them, from which a model learns to ask and to read."""

import dataclasses
import random

from jaxplan.core.protocols import Environment
from jaxplan.core.rows import Row
from jaxplan.methods.knowself.selectors import Selector, for_task
from jaxplan.methods.knowself.training_data import Scored, knowledgeable_turn
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec


@dataclasses.dataclass(frozen=True)
class Reading:
    """A step looks its query up with the chance `first` if that is new, and with `again` if not.

    The lookups fall at random, so they teach how to use an entry, and nothing of when to want one.
    """

    selector: Selector
    scored: Scored
    first: float
    again: float

    async def __call__(self, env: Environment, spec: DemonstrationSpec) -> Row:
        """A row of training data with the expert's `queries`, or nothing if the expert loses."""
        demonstration, rng = Demonstration(env, spec), random.Random(f"reading {spec}")
        selector, looked_up, queries = None, {}, list[str]()
        async for step in demonstration:
            selector = selector or for_task(self.selector, env.knowledge())
            if (query := step.advice.query) is None or step.slip:
                continue
            if rng.random() < (self.again if query in queries else self.first):
                entry = (await selector.select(step.history, query=query)).text
                turn = knowledgeable_turn(step.turn.content, entry, query, self.scored)
                looked_up[len(step.history)] = turn
            queries += [query] * (query not in queries)
        if not demonstration.success:
            return {}
        messages = (looked_up.get(n, said) for n, said in enumerate((*step.history, step.turn)))
        return {"messages": [m.to_json() for m in messages], "task": spec.task, "queries": queries}
