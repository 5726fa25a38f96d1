"""The game: an inventory and three commands, which it answers in the official engine's words."""

import collections
import re
from collections.abc import Sequence

from jaxplan.envs.textcraft.recipes import Recipe, RecipeBook

_AMOUNT = re.compile(r"([0-9]{1,9}) (.*)")


class RefusedError(Exception):
    """A command can't be carried out. The message is the player's observation."""


class CraftingTable:
    def __init__(self, book: RecipeBook) -> None:
        self.book = book
        self.inventory: collections.Counter[str] = collections.Counter()

    def do(self, command: str) -> str:
        """Carries out a command, and returns what the player is told."""
        if crafting := re.match("craft (.*) using (.*)", command):
            return self._craft(*crafting.groups())
        if command.startswith("get ") and (wanted := _AMOUNT.match(command[4:])):
            if _plain(wanted[2]) not in self.book.raw:
                raise RefusedError(f"Could not find {wanted[2]}")
            self.inventory[_plain(wanted[2])] += int(wanted[1])
            return f"Got {int(wanted[1])} {wanted[2]}"
        if command.startswith("inventory"):
            held = "".join(f"[{name}] ({count}) " for name, count in self.inventory.items())
            return f"Inventory: {held or 'You are not carrying anything.'}"
        raise RefusedError(f"Could not execute {command}")

    def _craft(self, output: str, listed: str) -> str:
        """The amount of the output is not checked, but those of the inputs must be exact."""
        amount, item = found.groups() if (found := _AMOUNT.match(output)) else ("1", output)
        item, inputs = _plain(item), []
        for part in map(str.strip, listed.split(",")):
            if not (found := _AMOUNT.match(part)):
                raise RefusedError(f"Wrong item format: {part}")
            inputs.append((int(found[1]), _plain(found[2])))
        is_group = item in self.book.group.values() and item not in self.book.raw
        if any(name not in self.inventory or self.inventory[name] < n for n, name in inputs):
            raise RefusedError(
                f"Could not find enough items to craft {None if is_group else _id(item)}"
            )
        fitting = (r for r in self.book.recipes.get(item, ()) if self._fits(r, inputs))
        if is_group or not (recipe := next(fitting, None)):
            tag, own = (_id(item), None) if is_group else (None, _id(item))
            raise RefusedError(
                "Could not find a valid recipe for ItemTagWithCount(item_tag=ItemTag("
                f"tag={tag!r}, item_id={own!r}), count={int(amount)})"
            )
        for count, name in inputs:
            self.inventory[name] -= count
            if self.inventory[name] <= 0:
                del self.inventory[name]
        self.inventory[item] += recipe.count
        return f"Crafted {recipe.count} {_id(item)}"

    def _fits(self, recipe: Recipe, inputs: Sequence[tuple[int, str]]) -> bool:
        left = list(inputs)
        for amount, name in recipe.inputs:
            given = next((i for i in left if name in (i[1], self.book.group.get(i[1]))), None)
            if given is None or given[0] != amount:
                return False
            left.remove(given)
        return not left


def _plain(name: str) -> str:
    return name.replace("_", " ")


def _id(name: str) -> str:
    return f"minecraft:{name.replace(' ', '_')}"
