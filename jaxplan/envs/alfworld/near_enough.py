"""Which actions pass for the expert's, as KnowSelf's released probe judges them.

It reads only the history, so it also judges recorded episodes, which have no game to try them in.
"""

import dataclasses
from collections.abc import Callable

from jaxplan.core import turns
from jaxplan.core.records import Advice, History
from jaxplan.envs.alfworld.action_graphs import type_in
from jaxplan.envs.alfworld.game import APPLIANCES, GRAMMARS, kind
from jaxplan.envs.alfworld.world import NOTHING_HAPPENS

_HOT_OR_COLD = ("heat", "cool")


@dataclasses.dataclass
class _Errand:
    """How far a task has got. `held` and `place` are names, such as "mug 1"."""

    task: str
    held: str = ""
    place: str = ""
    is_closed: bool = False
    done: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    put: dict[str, str] = dataclasses.field(default_factory=dict)

    def note(self, action: str, answer: str) -> None:
        verb, thing = _verb_and_thing(action)
        self.done.add((verb, thing))
        if verb == "put":
            self.put[thing] = self.place
        if verb in ("take", "put"):
            self.held = thing if verb == "take" else ""
        if verb in ("go", "open", "close"):
            self.place, self.is_closed = thing, verb == "close" or "is closed" in answer

    def is_searching(self, advice: Advice) -> bool:
        """For the first object, for a second one, or for a lamp."""
        verb, said = turns.verb(advice.action), f"{advice.thought} {advice.action}".lower()
        if verb != "take" and not self.held and (not self.put or "two" in self.task):
            return True
        return verb == "go" and "desklamp" in self.task and ("desk" in said or "lamp" in said)

    def is_treated_by(self, action: str) -> bool:
        wanted = type_in(self.task)
        return any(
            action == f"{verb} {self.held} with {self.place}" and kind(self.place) == appliance
            for verb, appliance in APPLIANCES.items()
            if verb == wanted or {verb, wanted} <= set(_HOT_OR_COLD)
        )

    def is_won_by(self, action: str) -> bool:
        wanted, words = type_in(self.task), self.task.rstrip(".").split()
        there = (thing for thing, place in self.put.items() if place == self.place)
        has_another = any(kind(thing) == kind(self.held) and thing != self.held for thing in there)
        is_ready = {"put": True, "put_two": has_another}.get(
            wanted, (wanted, self.held) in self.done
        )
        is_asked_for = kind(self.held) in words and kind(self.place) == words[-1]
        puts_it = any(each.put_arguments(action) == (self.held, self.place) for each in GRAMMARS)
        return is_ready and is_asked_for and puts_it and not self.is_closed

    def opens_an_appliance(self, action: str) -> bool:
        is_one = kind(self.place) in (APPLIANCES["heat"], APPLIANCES["cool"])
        return is_one and self.is_closed and action == f"open {self.place}"


def near_enough(history: History, advice: Advice) -> Callable[[str], bool] | None:
    errand = _Errand(turns.task_line(turns.task_of(history)))
    answers = [m.content for m in turns.after_instruction(history)[1:] if m.role != "assistant"]
    for action, answer in zip(turns.actions_in(history), answers, strict=True):
        if NOTHING_HAPPENS not in answer:
            errand.note(action, answer)
    if errand.is_searching(advice):
        return None
    verb, thing = _verb_and_thing(advice.action)

    def passes(action: str) -> bool:
        own_verb, own_thing = _verb_and_thing(action)
        return (
            (own_verb, kind(own_thing)) == (verb, kind(thing))
            or (verb == "close" and own_verb != "close")
            or (verb in _HOT_OR_COLD and errand.opens_an_appliance(action))
            or errand.is_treated_by(action)
            or errand.is_won_by(action)
        )

    return passes


def _verb_and_thing(action: str) -> tuple[str, str]:
    verb, *words = action.replace("go to ", "go ", 1).split() or [""]
    return "put" if verb == "move" else verb, " ".join(words[:2])
