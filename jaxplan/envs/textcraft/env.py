"""TextCraft as its authors pose it: a task shows the recipes that it needs, among some others."""

import copy
import functools
import random
from collections.abc import Iterator, Sequence
from typing import Self

from jaxplan.core import turns
from jaxplan.core.errors import require_known
from jaxplan.core.protocols import PRACTICE, Environment, Expert, practice_names
from jaxplan.core.records import Outcome
from jaxplan.envs.textcraft.expert import CraftingExpert
from jaxplan.envs.textcraft.plans import official_ways
from jaxplan.envs.textcraft.recipes import Recipe, RecipeBook, official_book
from jaxplan.envs.textcraft.table import CraftingTable, RefusedError

# The instruction is model-written.
_INSTRUCTION = """\
Craft the goal. {recipes} Reply with a line that starts with "Thought:" and then a line that \
starts with "Action:". The actions are:
get AMOUNT ITEM
craft AMOUNT ITEM using AMOUNT ITEM, AMOUNT ITEM
inventory
You can get only what can't be crafted."""
_SHOWN = "Use the crafting commands that are listed. For a kind of item, name one of that kind."
_HELD_OUT, _DISTRACTORS = 100, 10


class Crafting(Environment):
    """What both forms of the game share: the table, and a goal to craft on it."""

    about_recipes: str

    def start(self, goal: str, book: RecipeBook) -> None:
        self.goal, self.table, self.log = goal, CraftingTable(book), list[tuple[str, bool]]()

    def step(self, action: str) -> Outcome:
        try:
            said, worked = self.table.do(action), True
        except RefusedError as refusal:
            said, worked = str(refusal), False
        self.log.append((action, worked))
        won = self.goal in self.table.inventory
        return Outcome(said, float(won), won, won, valid=worked)

    def instruction(self) -> str:
        return _INSTRUCTION.format(recipes=self.about_recipes)

    def parse_action(self, text: str) -> str | None:
        return " ".join(turns.plain_action(text).rstrip(". ").split()) or None

    def practice_tasks(self, count: int) -> Sequence[str]:
        return practice_names(count)

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin.table, twin.log = copy.copy(self.table), list(self.log)
        twin.table.inventory = self.table.inventory.copy()
        return twin


class TextCraft(Crafting):
    """A task is named for its goal. A practice task lists a training goal's recipes anew."""

    name, splits, max_steps = "textcraft", ("train", "valid", "test"), 40
    about_recipes = _SHOWN

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return _goals()[split]

    def reset(self, task: str) -> str:
        goal, book, rng = self._goal_of(task), official_book(), random.Random(task)
        self.start(goal, book)
        needed = dict.fromkeys(_tree_of(goal, book))
        inputs = {name for recipe in needed for _, name in recipe.inputs}
        others = [
            recipe
            for recipes in book.recipes.values()
            for recipe in recipes
            if recipe not in needed and any(name in inputs for _, name in recipe.inputs)
        ]
        shown = [*needed, *rng.sample(others, min(len(others), _DISTRACTORS))]
        commands = "\n".join(map(str, rng.sample(shown, len(shown))))
        return f"Crafting commands:\n{commands}\n\nGoal: craft {goal}."

    def task_type(self, task: str) -> str:
        return f"depth_{official_book().depth(self._goal_of(task))}"

    def origin(self, split: str) -> str:
        return "TextCraft's official goals, in our own splits"

    def expert(self) -> Expert:
        ways = official_ways()
        return CraftingExpert(self.goal, self.log, usual=ways, now=ways, sees_recipes=True)

    def _goal_of(self, task: str) -> str:
        if task.startswith(PRACTICE):
            return random.Random(task).choice(self.tasks("train"))
        require_known("task", task, [goal for own in _goals().values() for goal in own])
        return task


@functools.cache
def _goals() -> dict[str, list[str]]:
    """The official goals are the items that take at least two levels of crafting."""
    book = official_book()
    goals = sorted(item for item in book.recipes if book.depth(item) >= 2)
    random.Random(0).shuffle(goals)
    valid, test, train = goals[:_HELD_OUT], goals[_HELD_OUT : 2 * _HELD_OUT], goals[2 * _HELD_OUT :]
    return {"train": sorted(train), "valid": sorted(valid), "test": sorted(test)}


def _tree_of(name: str, book: RecipeBook) -> Iterator[Recipe]:
    for recipe in book.recipes_for(name):
        yield recipe
        for _, each in recipe.inputs:
            yield from _tree_of(each, book)
