"""An expert that gathers a recipe's inputs in their order, and crafts those that it can't get.

It gathers anew for each recipe, whatever it already holds, so it never has to count its inventory.
Each thought restates the recipe in hand, so that a turn follows from the last one. After any
action that it did not advise, it starts that recipe again.
"""

from collections.abc import Generator, Sequence

from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice
from jaxplan.envs.textcraft.plans import Ways

_GET = ("a recipe has an input that you have not gathered", "get the next input")
_CRAFT = ("you have gathered every input of a recipe", "craft it with the exact amounts")


class CraftingExpert(Expert):
    """Advises from `log`, the growing list of the actions so far and whether each one worked.

    Like a player, it follows the `usual` recipes until one fails, and then takes the one that holds
    `now`. Without `sees_recipes`, it finds out that an item must be crafted by trying to get it.
    """

    def __init__(
        self,
        goal: str,
        log: Sequence[tuple[str, bool]],
        *,
        usual: Ways,
        now: Ways,
        sees_recipes: bool,
    ) -> None:
        self._goal, self._log, self._sees_recipes = goal, log, sees_recipes
        self._usual, self._now, self._failed = usual, now, set[str]()
        self._followed, self._plan = 0, self._for_ever()
        self._advice = next(self._plan)

    def advise(self) -> Advice:
        for action, worked in self._log[self._followed :]:
            self._advice = self._plan.send(worked if action == self._advice.action else None)
        self._followed = len(self._log)
        return self._advice

    def _for_ever(self) -> Generator[Advice, bool | None, None]:
        while True:
            yield from self._make(self._goal)

    def _make(self, item: str, note: str = "") -> Generator[Advice, bool | None, int]:
        """Advice is answered by whether it worked, or None if not taken. Returns the count made."""
        recipe = (self._now if item in self._failed else self._usual)[item]
        query = item if recipe == self._now[item] else None  # A lookup would correct this one.
        for amount, name in recipe.inputs:
            while amount > 0:
                get = Advice(f"{note}{recipe}.", f"get {amount} {name}", *_GET, query=query)
                worked = False if self._sees_recipes and name in self._now else (yield get)
                if worked is None:
                    return (yield from self._make(item))
                if worked:
                    note = ""
                    break
                made = yield from self._make(name)
                note, amount = f"I needed {amount} {name} and made {made}. ", amount - made
        if worked := (yield Advice(f"{note}{recipe}.", str(recipe), *_CRAFT, query=query)):
            return recipe.count
        if worked is not None:
            self._failed.add(item)
        return (yield from self._make(item))
