"""Follows the simulator's gold path, which knows where things are. Thoughts are model-written."""

import re
from collections.abc import Sequence

from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice

_TELEPORT = "teleport to "
_MOVE = re.compile(r"(?:go|teleport) to (.+)")
# For each way that an action starts: the thought, then the cue and the remedy.
_REASONS = {
    _TELEPORT: (
        "I need to be in the {}.",
        "what you need next is in another room",
        "teleport there",
    ),
    "look around": ("I see what is here.", "you don't know what is around you", "look around"),
    "focus on ": ("The task asks me to focus on {}.", "the task's thing is at hand", "focus on it"),
    "pick up ": ("I will need the {}.", "a thing that you will need is here", "pick it up"),
    "open ": ("I look inside the {}.", "what you need may be shut in", "open the container"),
    "move ": ("Next I move {}.", "a thing is not where it is needed", "move it there"),
    "pour ": ("Next I pour {}.", "a liquid is not where it is needed", "pour it there"),
    "connect ": ("The circuit needs {}.", "the circuit is not closed", "connect the next part"),
    "activate ": ("The {} must be on.", "a device is ready and off", "activate it"),
    "deactivate ": ("The {} is done.", "a device has done its work", "deactivate it"),
    "use ": ("I use the {}.", "you need a measurement", "use the instrument on the thing"),
    "wait": ("This takes time.", "a change is under way", "wait"),
    "": ("The next step is: {}.", "the last step is done", "go on with the procedure"),
}
_OUT_OF_STEPS = Advice("I see what is left to do.", "look around", *_REASONS["look around"][1:])


def with_teleports(gold: Sequence[str]) -> list[str]:
    """Replaces a gold path's walks between rooms with teleports, to fit the step limits."""
    path: list[str] = []
    for action in (action.strip().lower() for action in gold):
        if moved := _MOVE.fullmatch(action):
            while path and (path[-1] == "look around" or path[-1].startswith(_TELEPORT)):
                path.pop()
            path.append(_TELEPORT + moved[1])
        elif not action.startswith("open door"):
            path.append(action)
    return path


class GoldExpert(Expert):
    """Follows a path, given what was `played`. After a detour it returns to the path's room.

    It can't undo a mistake that changed the experiment.
    """

    def __init__(self, path: Sequence[str], first_room: str, played: Sequence[str]) -> None:
        self._path, self._first_room, self._played = path, first_room, played

    def advise(self) -> Advice:
        done, room, wanted = 0, self._first_room, self._first_room
        for action in self._played:
            moved = _MOVE.fullmatch(action)
            if self._path[done : done + 1] == [action] and (moved or room == wanted):
                done, wanted = done + 1, moved[1] if moved else wanted
            room = moved[1] if moved else room
        if done == len(self._path):
            return _OUT_OF_STEPS
        action = self._path[done]
        if room != wanted and not action.startswith(_TELEPORT):
            action = _TELEPORT + wanted
        start = next(start for start in _REASONS if action.startswith(start))
        thought, cue, remedy = _REASONS[start]
        return Advice(thought.format(action.removeprefix(start)), action, cue, remedy)
