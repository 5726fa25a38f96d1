"""Makes up items and edits recipes. An item's name says nothing of how it is made."""

import dataclasses
import random
from collections.abc import Collection, Iterable, Sequence
from typing import Self

from jaxplan.envs.textcraft.plans import Ways, steps_for
from jaxplan.envs.textcraft.recipes import Recipe

_NEW_WORD_RATE, _CRAFTED_INPUT_RATE, _EASY_STEPS = 0.2, 0.25, 3
_LONGER_RATE = 0.25


@dataclasses.dataclass(frozen=True)
class Inventor:
    """Draws on the `words` of names, on `raw` items, and on `parts` that are easy to craft.

    `names` are those that a lookalike is made from.
    """

    words: Sequence[str]
    raw: Sequence[str]
    parts: Sequence[Recipe]
    names: Sequence[str]

    @classmethod
    def after(cls, recipes: Iterable[Recipe], ways: Ways) -> Self:
        """One whose inventions look like these recipes, and use the same inputs."""
        known = list(recipes)
        inputs = sorted({name for recipe in known for _, name in recipe.inputs})
        words = {word for name in (*inputs, *(r.item for r in known)) for word in name.split()}
        parts = [ways[n] for n in inputs if n in ways and steps_for(ways[n], ways) <= _EASY_STEPS]
        return cls(
            sorted(words),
            [name for name in inputs if name not in ways],
            parts,
            [r.item for r in known if " " in r.item],
        )

    def invented(
        self,
        rng: random.Random,
        taken: Collection[str],
        part: Recipe | None = None,
        *,
        lookalike: bool = False,
    ) -> Recipe:
        """A new item, with a name that is not `taken`. It needs the `part`, if one is given."""
        while (name := self._lookalike(rng) if lookalike else self._name(rng)) in taken:
            pass
        parts = [part] if part else []
        inputs = {each.item: rng.randint(1, each.count) for each in parts}
        for _ in range(rng.choice((1, 2, 2, 3)) - len(parts)):
            if rng.random() < _CRAFTED_INPUT_RATE:
                crafted = rng.choice(self.parts)
                inputs[crafted.item] = rng.randint(1, min(2 * crafted.count, 8))
            else:
                inputs[rng.choice(self.raw)] = rng.randint(1, 8)
        listed = rng.sample([(amount, each) for each, amount in inputs.items()], len(inputs))
        return Recipe(name, rng.choice((1, 1, 1, 1, 2, 3, 4, 6, 8)), tuple(listed))

    def edited(self, rng: random.Random, recipe: Recipe) -> Recipe:
        """The recipe with one input replaced by a raw item that it didn't have."""
        used = {name for _, name in recipe.inputs}
        inputs, other = list(recipe.inputs), rng.choice([n for n in self.raw if n not in used])
        inputs[rng.randrange(len(inputs))] = rng.randint(1, 8), other
        return recipe._replace(inputs=tuple(inputs))

    def _lookalike(self, rng: random.Random) -> str:
        """A known name with one word of another, as an unseen real item's name often is."""
        words, other = rng.choice(self.names).split(), rng.choice(self.names).split()
        if rng.random() < _LONGER_RATE:
            return " ".join([other[0], *words] if rng.random() < 0.5 else [*words, other[-1]])
        end = rng.choice((0, -1))
        words[end] = other[end]
        return " ".join(words)

    def _name(self, rng: random.Random) -> str:
        words = rng.sample(self.words, rng.choice((1, 2, 2, 2, 2, 3)))
        if len(words) == 1 or rng.random() < _NEW_WORD_RATE:  # Halves of two words make a new one.
            first, second = rng.sample(self.words, 2)
            words[-1] = first[: (len(first) + 1) // 2] + second[len(second) // 2 :]
        return " ".join(words)
