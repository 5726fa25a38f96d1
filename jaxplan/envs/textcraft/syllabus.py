"""The recipes of the closed game, and how often training meets each of them."""

import collections
import dataclasses
import functools
import random
from collections.abc import Mapping, Sequence

from jaxplan.envs.textcraft.inventions import Inventor
from jaxplan.envs.textcraft.plans import Ways, facts_for, official_ways, steps_for
from jaxplan.envs.textcraft.recipes import official_book

OFTEN = 16  # A recipe that this many training tasks need is met often.
_INVENTED, _MOST_STEPS, _NESTED_RATE, _STAPLE_USES = 900, 12, 0.2, 3
_UNSEEN_SHARE, _MOST_DOUBLINGS, _GOALS_OF_A_KIND = 0.13, 7, 100


@dataclasses.dataclass(frozen=True)
class Syllabus:
    """`lessons` counts each goal's training tasks, and `met` those that need each recipe.

    `goals` has the held-out splits' goals. `inventor` knows only what training has met.
    """

    ways: Ways
    lessons: Mapping[str, int]
    met: Mapping[str, int]
    goals: Mapping[str, Sequence[str]]
    inventor: Inventor

    def familiarity(self, goal: str) -> str:
        """How often training has met the rarest recipe that a goal needs."""
        least = min(self.met.get(fact, 0) for fact in facts_for(goal, self.ways))
        return "often" if least >= OFTEN else "seldom" if least else "never"


@functools.cache
def syllabus() -> Syllabus:
    rng = random.Random(0)
    ways = _with_inventions(rng)
    facts = {
        goal: set(facts_for(goal, ways))
        for goal in sorted(ways)
        if steps_for(ways[goal], ways) <= _MOST_STEPS
    }
    # Each held-out split has unseen recipes of its own. A staple, such as planks, is never one.
    uses = collections.Counter(fact for own in facts.values() for fact in own)
    rare = [goal for goal in facts if uses[goal] <= _STAPLE_USES]
    hidden = rng.sample(rare, 2 * round(_UNSEEN_SHARE * len(facts)))
    unseen = {"valid": set(hidden[::2]), "test": set(hidden[1::2])}
    lessons = {
        goal: int(2 ** rng.uniform(0, _MOST_DOUBLINGS))
        for goal, own in facts.items()
        if own.isdisjoint(hidden)
    }
    met = collections.Counter[str]()
    for goal, count in lessons.items():
        met.update(dict.fromkeys(facts[goal], count))
    inventor = Inventor.after((ways[item] for item in sorted(met)), ways)
    draft, goals = Syllabus(ways, lessons, met, {}, inventor), {}
    for split, other in (("valid", "test"), ("test", "valid")):
        by_kind = collections.defaultdict(list)
        for goal in (goal for goal, own in facts.items() if own.isdisjoint(unseen[other])):
            by_kind[draft.familiarity(goal)].append(goal)
        goals[split] = sorted(
            g for own in by_kind.values() for g in rng.sample(own, _GOALS_OF_A_KIND)
        )
    return dataclasses.replace(draft, goals=goals)


def _with_inventions(rng: random.Random) -> Ways:
    """Most official recipes can be guessed from others, as a spruce door's from an oak door's."""
    book, ways = official_book(), dict(official_ways())
    inventor = Inventor.after(official_ways().values(), ways)
    taken, part = {*ways, *book.raw, *book.group.values()}, None
    for _ in range(_INVENTED):
        recipe = inventor.invented(rng, taken, part)
        ways[recipe.item], part = recipe, recipe if rng.random() < _NESTED_RATE else None
        taken.add(recipe.item)
    return ways
