"""A game as data: the household, where things start, and the goal."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Literal

Treatment = Literal["clean", "heat", "cool"]
APPLIANCES: dict[Treatment, str] = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
ADJECTIVES: dict[Treatment, str] = {"clean": "clean", "heat": "hot", "cool": "cool"}


def kind(name: str) -> str:
    """The kind of a named thing: "cabinet" for "cabinet 3"."""
    return name.partition(" ")[0]


@dataclasses.dataclass(frozen=True)
class Grammar:
    """The wording that differs between the two official releases."""

    name: str
    put_command: str
    put_feedback: str
    arrival: str

    def put_arguments(self, command: str) -> tuple[str, ...] | None:
        """The object and the receptacle, if `command` puts something down in this grammar."""
        match = re.fullmatch(self.put_command.format(o="(.+)", r="(.+)"), command)
        return match.groups() if match else None


PUT = Grammar("put", "put {o} in/on {r}", "You put the {o} in/on the {r}.", "You arrive at {spot}.")
MOVE = Grammar("move", "move {o} to {r}", "You move the {o} to the {r}.", "You arrive at {r}.")
GRAMMARS = (PUT, MOVE)


@dataclasses.dataclass(frozen=True)
class Goal:
    """Bring `count` of `item` to one `place`, treated if need be; or hold one under a lamp."""

    item: str
    place: str
    treatment: Treatment | None = None
    count: int = 1
    under_lamp: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Game:
    """One household and its goal. Names are those that a player types, in the order listed."""

    grammar: Grammar
    task: str
    goal: Goal
    start: str
    receptacle_spots: Mapping[str, str]
    object_spots: Mapping[str, str | None]
    # An object can be in several receptacles at once: on a shelf and on the desk around it.
    contents: Mapping[str, tuple[str, ...]]
    # The things that have each of the domain's one-place predicates, such as "openable".
    traits: Mapping[str, frozenset[str]]
    # The (receptacle kind, object kind) combinations that may be put together.
    fits: frozenset[tuple[str, str]]
    nested: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    help_text: str | None = None

    def has(self, trait: str, name: str) -> bool:
        return name in self.traits.get(trait, ())
