"""What a player knows, read from the text of the episode and from nothing else."""

import re

from jaxplan.envs.alfworld.world import NOTHING_HAPPENS

_NAME = r"\w+ \d+"
NAMES = re.compile(_NAME)
_CONTENTS = re.compile(rf"(?:On the|The) ({_NAME})(?:,| is open\. In it,) you see (.*)")
_CLOSED = re.compile(rf"The ({_NAME}) is closed|You close the ({_NAME})")
_TAKEN = re.compile(rf"You pick up the ({_NAME}) from the ({_NAME})")
_PLACED = re.compile(rf"You (?:put|move) the ({_NAME}) (?:in/on|to) the ({_NAME})")
_TREATED = re.compile(rf"You (clean|heat|cool) the ({_NAME})")


class Memory:
    def __init__(self, intro: str) -> None:
        self.receptacles: list[str] = NAMES.findall(intro)
        self.seen: dict[str, list[str]] = {}
        self.closed: set[str] = set()
        self.facing: str | None = None
        self.held: str | None = None
        self.taken_from: str | None = None
        self.picked_over: set[str] = set()  # Taken from, and not looked at since.
        self.placed: dict[str, str] = {}
        self.treated: set[tuple[str, str]] = set()
        self.just_failed = False
        self.just_looked = False

    def update(self, observation: str) -> None:
        self.just_failed = observation == NOTHING_HAPPENS
        self.just_looked = False
        if match := _CONTENTS.search(observation):
            self.facing, self.just_looked = match[1], True
            self.seen[match[1]] = NAMES.findall(match[2])
            self.closed.discard(match[1])
            self.picked_over.discard(match[1])
        elif match := _CLOSED.search(observation):
            self.facing = match[1] or match[2]
            self.closed.add(match[1] or match[2])
        elif match := _TAKEN.match(observation):
            self.held, self.taken_from = match[1], match[2]
            self.picked_over.add(match[2])
            self.placed.pop(match[1], None)
            if match[1] in self.seen.get(match[2], ()):
                self.seen[match[2]].remove(match[1])
        elif match := _PLACED.match(observation):
            self.held, self.placed[match[1]] = None, match[2]
            if match[2] in self.seen and match[1] not in self.seen[match[2]]:
                self.seen[match[2]].append(match[1])
        elif match := _TREATED.match(observation):
            if match[1] != "clean":
                self.treated -= {("heat", match[2]), ("cool", match[2])}
            self.treated.add((match[1], match[2]))

    def whereabouts(self) -> list[tuple[str, str]]:
        """Each (object, receptacle) that the player has seen or brought about."""
        sighted = [(name, place) for place, names in self.seen.items() for name in names]
        return list(dict.fromkeys([*sighted, *self.placed.items()]))
