"""Generated households with rules of their own, which only each house's knowledge base tells.

A rule says where the house keeps a thing, or what is done to it before it is served. A task that
leaves one of those unsaid is lost at the first action that breaks the rule.
"""

import dataclasses
import random
from collections.abc import Mapping
from typing import Any, Literal

from jaxplan.core.action_knowledge import ActionKnowledge
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Outcome
from jaxplan.envs.alfworld.env import Households
from jaxplan.envs.alfworld.expert import AlfWorldExpert
from jaxplan.envs.alfworld.game import ADJECTIVES, APPLIANCES, Game, Goal, kind

Topic = Literal["keeping", "serving"]

_RULED_RATE = 0.8
_BROKEN = "That is against the rules of this house."


class HouseRules(Households):
    """A little over half of the tasks need one rule, once the thing is in hand."""

    name = "house-rules"

    def reset(self, task: str) -> str:
        self._task, self._topic = task, _topic(task, super()._game(task).goal)
        return super().reset(task)

    def step(self, action: str) -> Outcome:
        outcome = super().step(action)
        if outcome.valid and self._breaks_the_rule(action.strip()):
            return Outcome(f"{outcome.observation} {_BROKEN}", 0.0, True, False)
        return outcome

    def knowledge(self) -> Mapping[str, str]:
        game, rng, entries = self._world.game, random.Random(f"rules {self._task}"), {}
        goal, furniture = game.goal, set(map(kind, game.receptacle_spots))
        for item, name in sorted({kind(n): n for n in game.traits["pickupable"]}.items()):
            places = sorted(r for r, fitting in game.fits if fitting == item and r in furniture)
            verbs = [verb for verb in APPLIANCES if game.has(f"{verb}able", name)]
            if item == goal.item:
                places = places if goal.under_lamp else [goal.place]
                verbs = [goal.treatment] if goal.treatment else verbs
            if places:
                entries[f"keeping {item}"] = f"A {item} is kept in the {rng.choice(places)}."
            if verbs:
                entries[f"serving {item}"] = f"Serve only a {ADJECTIVES[rng.choice(verbs)]} {item}."
        return entries

    def action_knowledge(self) -> ActionKnowledge:
        """A graph of the actions would give a rule away."""
        return Environment.action_knowledge(self)

    def shown_type(self, opening: str) -> str:
        return Environment.shown_type(self, opening)

    def origin(self, split: str) -> str:
        return "generated households with house rules, not the official ALFWorld games"

    def _new_expert(self, **arguments: Any) -> Expert:
        return _RuledExpert(self._topic, **arguments)

    def _game(self, task: str) -> Game:
        game = super()._game(task)
        goal = game.goal
        if not (topic := _topic(task, goal)):
            return game
        keep, serve = f"put away {_wanted(goal)}", f"serve a {goal.item} in {goal.place}"
        errand = keep if topic == "keeping" else serve
        return dataclasses.replace(game, task=f"{errand}, as the rules of this house say.")

    def _breaks_the_rule(self, action: str) -> bool:
        game, (verb, _, rest) = self._world.game, action.partition(" ")
        if self._topic == "serving":
            is_treated = verb in APPLIANCES and kind(rest) == game.goal.item
            return is_treated and verb != game.goal.treatment
        if self._topic == "keeping" and (put := game.grammar.put_arguments(action)):
            return kind(put[0]) == game.goal.item and kind(put[1]) != game.goal.place
        return False


class _RuledExpert(AlfWorldExpert):
    """It speaks of a rule only from the step at which it needs it, and has a query from then on."""

    def __init__(self, topic: Topic | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._topic = topic

    def advise(self) -> Advice:
        advice = super().advise()
        query = f"{self._topic} {self._goal.item}" if self._needs_the_rule() else None
        return dataclasses.replace(advice, query=query)

    def _need(self) -> str:
        goal, need = self._goal, super()._need()
        if not self._topic or self._needs_the_rule():
            return need
        if self._topic == "keeping":
            return need.replace(f"For the {goal.place}", "To put it away")
        return need.replace(_wanted(goal), f"to serve a {goal.item}")

    def _needs_the_rule(self) -> bool:
        goal, memory = self._goal, self._memory
        if self._topic == "keeping" and goal.treatment:
            return any(kind(n) == goal.item and t == goal.treatment for t, n in memory.treated)
        in_hand = (memory.held or "", *memory.placed)
        return bool(self._topic) and goal.item in map(kind, in_hand)


def _topic(task: str, goal: Goal) -> Topic | None:
    rng = random.Random(f"topic {task}")
    if goal.under_lamp or goal.count > 1 or rng.random() >= _RULED_RATE:
        return None
    return "serving" if goal.treatment and rng.random() < 0.5 else "keeping"


def _wanted(goal: Goal) -> str:
    return f"a {ADJECTIVES[goal.treatment]} {goal.item}" if goal.treatment else f"a {goal.item}"
