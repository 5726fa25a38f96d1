"""One way to make each item, and what following it takes."""

import functools
import math
from collections.abc import Iterator, Mapping

from jaxplan.envs.textcraft.recipes import Recipe, official_book

# For each item that can be crafted, one recipe that names no group.
Ways = Mapping[str, Recipe]


@functools.cache
def official_ways() -> Ways:
    """For each item, the recipe that takes the fewest steps, with each group's easiest member."""
    book, ways = official_book(), dict[str, Recipe]()

    def settled(name: str) -> str:
        if name in ways or name in book.raw:
            return name
        options = (
            recipe._replace(inputs=tuple((n, settled(each)) for n, each in recipe.inputs))
            for recipe in book.recipes_for(name)
        )
        best = min(options, key=lambda r: (steps_for(r, ways), not r.item.startswith("oak ")))
        ways.setdefault(best.item, best)
        return best.item

    for item in book.recipes:
        settled(item)
    return ways


def steps_for(recipe: Recipe, ways: Ways) -> int:
    """The steps of a player who tries to get each input, and crafts it whenever that fails."""
    return 1 + sum(
        math.ceil(amount / ways[name].count) * (1 + steps_for(ways[name], ways))
        if name in ways
        else 1
        for amount, name in recipe.inputs
    )


def facts_for(item: str, ways: Ways) -> Iterator[str]:
    """The items whose recipes a player needs for this one, starting with itself."""
    if item in ways:
        yield item
        for _, name in ways[item].inputs:
            yield from facts_for(name, ways)
