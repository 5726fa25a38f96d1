"""TextCraft with its book closed: a task shows only its goal, and the recipes are knowledge."""

import functools
import hashlib
import random
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import PRACTICE, Expert
from jaxplan.envs.textcraft.env import Crafting
from jaxplan.envs.textcraft.expert import CraftingExpert
from jaxplan.envs.textcraft.plans import Ways, facts_for, official_ways
from jaxplan.envs.textcraft.recipes import Recipe, RecipeBook, official_book
from jaxplan.envs.textcraft.syllabus import OFTEN, syllabus

_TASK = re.compile(r"(train|valid|test|changed)/([a-z0-9 ]+)(?:#(\d+|changed))?")
_ID = re.compile(r"ItemTagWithCount.*?'minecraft:(.*?)'.*|minecraft:(.*)")
_CHANGED_IN_VALID, _DEEPEST_PRACTICE = 100, 3
_EDITED_PRACTICE, _NESTED_PRACTICE, _LOOKALIKE_PRACTICE = 0.3, 0.3, 0.5


class ClosedTextCraft(Crafting):
    """In `changed`, and in a quarter of `valid`, one recipe that the goal needs has been edited.

    A practice task has a newly invented goal, or an edit to a recipe that training meets often.
    """

    name, max_steps = "textcraft-closed", 30
    splits, other_tests = ("train", "valid", "changed", "test"), ("changed",)
    about_recipes = "The recipes are not shown."

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return _tasks()[split]

    def reset(self, task: str) -> str:
        goal, invented, edited = _drawn(task)
        self._changes = {**invented, **edited}
        self._usual = {**syllabus().ways, **invented}
        self.start(goal, _book().with_only(self._changes))
        return f"Goal: craft {goal}."

    def knowledge(self) -> Mapping[str, str]:
        return _entries() | {item: str(recipe) for item, recipe in self._changes.items()}

    def agent_view(self, observation: str) -> str:
        """Items have one name, and not also the engine's id."""
        return _ID.sub(lambda found: (found[1] or found[2]).replace("_", " "), observation)

    def task_type(self, task: str) -> str:
        goal, invented, edited = _drawn(task)
        return "changed" if edited else "never" if invented else syllabus().familiarity(goal)

    def origin(self, split: str) -> str:
        return "TextCraft's recipes and invented ones, with none of them shown"

    def fingerprint(self, split: str) -> str:
        texts = (*self.tasks(split), *_entries().values())
        return hashlib.sha256("\n".join(texts).encode()).hexdigest()

    def expert(self) -> Expert:
        now = self._usual | self._changes
        return CraftingExpert(self.goal, self.log, usual=self._usual, now=now, sees_recipes=False)


def _drawn(task: str) -> tuple[str, Ways, Ways]:
    """A task's goal, the recipes that only it has, and its edits. Its name decides them."""
    known, rng = syllabus(), random.Random(task)
    if task.startswith(PRACTICE):
        if rng.random() >= _EDITED_PRACTICE:
            new: dict[str, Recipe] = {}
            part = None
            while not part or (len(new) < _DEEPEST_PRACTICE and rng.random() < _NESTED_PRACTICE):
                lookalike = rng.random() < _LOOKALIKE_PRACTICE
                part = known.inventor.invented(
                    rng, ChainMap(new, _names()), part, lookalike=lookalike
                )
                new[part.item] = part
            return part.item, new, {}
        goal = rng.choice([goal for goal, count in known.lessons.items() if count >= OFTEN])
    elif not (found := _TASK.fullmatch(task)) or (goal := found[2]) not in known.ways:
        raise InputError(f"There is no task {task!r}. Name one like 'test/oak sign'.")
    elif "changed" not in (found[1], found[3]):
        return goal, {}, {}
    fact = rng.choice(list(dict.fromkeys(facts_for(goal, known.ways))))
    return goal, {}, {fact: known.inventor.edited(rng, known.ways[fact])}


@functools.cache
def _tasks() -> dict[str, list[str]]:
    known = syllabus()
    valid, test = known.goals["valid"], known.goals["test"]
    changed = sorted(random.Random(0).sample(valid, _CHANGED_IN_VALID))
    return {
        "train": [f"train/{g}#{n}" for g, count in known.lessons.items() for n in range(count)],
        "valid": [*(f"valid/{goal}" for goal in valid), *(f"valid/{g}#changed" for g in changed)],
        "changed": [f"changed/{goal}" for goal in test],
        "test": [f"test/{goal}" for goal in test],
    }


@functools.cache
def _book() -> RecipeBook:
    ways = syllabus().ways
    return official_book().with_only({i: r for i, r in ways.items() if i not in official_ways()})


@functools.cache
def _entries() -> dict[str, str]:
    return {item: str(recipe) for item, recipe in syllabus().ways.items()}


@functools.cache
def _names() -> dict[str, Any]:
    return dict.fromkeys((*syllabus().ways, *_book().raw, *_book().group.values()))
