"""The engine: a game in play, which answers commands with the official engine's bytes."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Self

from jaxplan.envs.alfworld.game import ADJECTIVES, APPLIANCES, Game, Treatment, kind

BANNER = "-= Welcome to TextWorld, ALFRED! =-\n\n"
NOTHING_HAPPENS = "Nothing happens."
_ROOM = "You are in the middle of a room. Looking quickly around you, you see {}."
_KNIVES = ("knife", "butterknife")


class World:
    """A game in play. Each verb's method returns its feedback, or None if nothing happens."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self._spot = game.start
        self._held: str | None = None
        self._contents = dict(game.contents)
        # Facts that can change, as (predicate, argument, ...).
        self._facts: set[tuple[str, ...]] = {
            (state, name)
            for state in ("opened", "isclean", "ishot", "iscool", "issliced", "istoggled")
            for name in game.traits.get(state, ())
        }
        self._facts.update(("at", name, spot) for name, spot in game.object_spots.items() if spot)

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._contents, twin._facts = dict(self._contents), set(self._facts)
        return twin

    def intro(self) -> str:
        room = _ROOM.format(_some(list(self.game.receptacle_spots)))
        return f"{BANNER}{room}\n\nYour task is to: {self.game.task}"

    def step(self, command: str) -> str | None:
        """The feedback to a command, or None if nothing happens."""
        command = command.strip()
        if arguments := self.game.grammar.put_arguments(command):
            return self._put(*arguments)
        for pattern, verb in _COMMANDS:
            if match := pattern.fullmatch(command):
                return verb(self, *match.groups())
        return None

    def in_reach(self) -> list[str]:
        """The receptacles at the player's spot. Several can share one."""
        return [name for name, spot in self.game.receptacle_spots.items() if spot == self._spot]

    def admissible_commands(self) -> list[str]:
        return sorted({c for c in self._candidates() if self.clone().step(c) is not None})

    def won(self) -> bool:
        goal = self.game.goal
        if goal.under_lamp:
            lit = any(kind(o) == goal.place and self._is("toggled", o) for o in self._nearby())
            return lit and kind(self._held or "") == goal.item
        return any(
            sum(map(self._counts_for_goal, contents)) >= goal.count
            for receptacle, contents in self._contents.items()
            if kind(receptacle) == goal.place
        )

    def _counts_for_goal(self, name: str) -> bool:
        treatment = self.game.goal.treatment
        return kind(name) == self.game.goal.item and (
            treatment is None
            or (self.game.has(f"{treatment}able", name) and self._is(ADJECTIVES[treatment], name))
        )

    def _candidates(self) -> Iterator[str]:
        yield from ("look", "inventory", "help", f"examine {self._held}")
        yield from (f"go to {receptacle}" for receptacle in self.game.receptacle_spots)
        yield from (f"slice {o} with {self._held}" for o in self.game.traits.get("sliceable", ()))
        for r in self.in_reach():
            yield from (f"{verb} {r}" for verb in ("open", "close", "examine"))
            yield from (f"{treatment} {self._held} with {r}" for treatment in APPLIANCES)
            yield self.game.grammar.put_command.format(o=self._held, r=r)
            for o in self._contents[r]:
                yield from (f"take {o} from {r}", f"use {o}")

    def _is(self, state: str, name: str) -> bool:
        return (f"is{state}", name) in self._facts

    def _reaches(self, receptacle: str) -> bool:
        return self.game.receptacle_spots.get(receptacle) == self._spot

    def _closed(self, receptacle: str) -> bool:
        return self.game.has("openable", receptacle) and ("opened", receptacle) not in self._facts

    def _accessible(self, receptacle: str) -> bool:
        return self._reaches(receptacle) and not self._closed(receptacle)

    def _nearby(self) -> Iterator[str]:
        return (name for receptacle in self.in_reach() for name in self._contents[receptacle])

    def _go(self, receptacle: str) -> str | None:
        if receptacle not in self.game.receptacle_spots or self._reaches(receptacle):
            return None
        self._spot = self.game.receptacle_spots[receptacle]
        arrival = self.game.grammar.arrival.format(spot=self._spot, r=receptacle)
        return f"{arrival} {self._describe_receptacle(receptacle)}"

    def _open(self, receptacle: str) -> str | None:
        if not (self._reaches(receptacle) and self._closed(receptacle)):
            return None
        self._facts.add(("opened", receptacle))
        return f"You open the {receptacle}. {self._describe_receptacle(receptacle)}"

    def _close(self, receptacle: str) -> str | None:
        if not (self._reaches(receptacle) and ("opened", receptacle) in self._facts):
            return None
        self._facts.remove(("opened", receptacle))
        return f"You close the {receptacle}."

    def _take(self, name: str, receptacle: str) -> str | None:
        there = self._accessible(receptacle) and name in self._contents[receptacle]
        if self._held or not there or not self.game.has("pickupable", name):
            return None
        self._held = name
        self._contents[receptacle] = tuple(o for o in self._contents[receptacle] if o != name)
        self._facts.discard(("at", name, self._spot))
        self._facts.add(("removed", name, receptacle))
        return f"You pick up the {name} from the {receptacle}."

    def _put(self, name: str, receptacle: str) -> str | None:
        fits = (kind(receptacle), kind(name)) in self.game.fits
        if name != self._held or not fits or not self._accessible(receptacle):
            return None
        self._held = None
        inside = {name, *self._contents[receptacle]}
        self._contents[receptacle] = tuple(o for o in self.game.object_spots if o in inside)
        self._facts.add(("at", name, self._spot))
        self._facts.discard(("removed", name, receptacle))
        return self.game.grammar.put_feedback.format(o=name, r=receptacle)

    def _treat(self, treatment: Treatment, name: str, appliance: str) -> str | None:
        suits = kind(appliance) == APPLIANCES[treatment] and self.game.has(f"{treatment}able", name)
        if name != self._held or not suits or not self._reaches(appliance):
            return None
        if treatment != "clean":
            self._facts -= {("ishot", name), ("iscool", name)}
        self._facts.add((f"is{ADJECTIVES[treatment]}", name))
        return f"You {treatment} the {name} using the {appliance}."

    def _use(self, name: str) -> str | None:
        if not self.game.has("toggleable", name) or name not in self._nearby():
            return None
        self._facts.add(("istoggled", name))
        return f"You turn on the {name}."

    def _slice(self, name: str, knife: str) -> str | None:
        armed = knife == self._held and kind(knife) in _KNIVES
        here = ("at", name, self._spot) in self._facts
        if not (armed and here and self.game.has("sliceable", name)):
            return None
        self._facts.add(("issliced", name))
        return f"You sliced the {name} with the {knife}."

    def _examine(self, name: str) -> str | None:
        if self._reaches(name):
            return self._describe_receptacle(name)
        # The domain means to allow any object in sight, but the official engine does not.
        return self._describe_object(name) if name == self._held else None

    def _inventory(self) -> str:
        return (
            f"You are carrying: a {self._held}." if self._held else "You are not carrying anything."
        )

    def _help(self) -> str | None:
        return self.game.help_text

    def _look(self) -> str:
        if not (faced := self.in_reach()):
            return _ROOM.format("nothing")
        # The official engine knows that a thing is outside a receptacle only once it was taken out.
        beside = [
            name
            for name in self.game.object_spots
            if ("at", name, self._spot) in self._facts
            for receptacle in faced
            if ("removed", name, receptacle) in self._facts
        ]
        return f"You are facing the {_listed(faced)}. Next to it, you see {_some(beside)}."

    def _describe_receptacle(self, name: str) -> str:
        if self._closed(name):
            return f"The {name} is closed."
        if self.game.has("openable", name):
            return f"The {name} is open. In it, you see {_some(self._contents[name])}."
        return f"On the {name}, you see {_some(self._contents[name])}."

    def _describe_object(self, name: str) -> str:
        if self.game.has("isreceptacleobject", name):
            return (
                f"This is a normal {name}. In it, you see {_some(self.game.nested.get(name, ()))}."
            )
        states = [state for state in ("hot", "cool", "clean") if self._is(state, name)]
        if self._is("sliced", name):
            return f"This is a {' '.join([' and '.join(states), 'sliced']).lstrip()} {name}."
        if states:
            return f"This is a {'cold' if states == ['cool'] else ' and '.join(states)} {name}."
        return f"There's nothing special about {name}."


_COMMANDS = [
    (re.compile(pattern), getattr(World, verb))
    for pattern, verb in {
        "go to (.+)": "_go",
        "open (.+)": "_open",
        "close (.+)": "_close",
        "take (.+) from (.+)": "_take",
        "(clean|heat|cool) (.+) with (.+)": "_treat",
        "use (.+)": "_use",
        "slice (.+) with (.+)": "_slice",
        "examine (.+)": "_examine",
        "inventory": "_inventory",
        "look": "_look",
        "help": "_help",
    }.items()
]


def _some(names: Sequence[str]) -> str:
    return _listed([f"a {name}" for name in names])


def _listed(phrases: Sequence[str]) -> str:
    if len(phrases) < 2:
        return phrases[0] if phrases else "nothing"
    return f"{', '.join(phrases[:-1])}, and {phrases[-1]}"
