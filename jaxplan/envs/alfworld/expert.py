"""An expert that searches as a player must: from what it has seen and where things usually are.

Its thoughts restate the goal and carry forward what it has learned, so that each turn follows
from the last turn and the last observation. That is what lets a tiny model imitate it.
"""

import collections
import random
from collections.abc import Callable, Sequence

from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice, Slip
from jaxplan.envs.alfworld import mistakes, reasons
from jaxplan.envs.alfworld.game import ADJECTIVES, APPLIANCES, Goal, Grammar, Treatment, kind
from jaxplan.envs.alfworld.habits import Habits
from jaxplan.envs.alfworld.memory import Memory

# A place is as good a guess as the best one if it has at least this share of its promise.
_AS_GOOD = 0.5


class AlfWorldExpert(Expert):
    """Advises from `transcript`, the growing list of observations, and not the game's state.

    Beyond that it knows only `in_reach`: the receptacles that `look` would say it is facing.
    """

    def __init__(
        self,
        *,
        goal: Goal,
        grammar: Grammar,
        habits: Habits,
        transcript: Sequence[str],
        in_reach: Callable[[], list[str]],
    ) -> None:
        self._goal, self._grammar, self._habits = goal, grammar, habits
        self._transcript, self._in_reach = transcript, in_reach
        self._memory = Memory(transcript[0])
        self._observations_read = 1

    def advise(self) -> Advice:
        for observation in self._transcript[self._observations_read :]:
            self._memory.update(observation)
        self._observations_read = len(self._transcript)

        held, goal = self._memory.held, self._goal
        if held is None:
            return self._fetch()
        if kind(held) != goal.item:
            return self._put_back(held)
        if goal.treatment and (goal.treatment, held) not in self._memory.treated:
            return self._treat(held, goal.treatment)
        return self._light(held) if goal.under_lamp else self._deliver(held)

    def critique(self, action: str | None) -> str:
        return mistakes.critique(action, self.advise(), self._memory, self._goal, self._in_reach())

    def slip(self, rng: random.Random, rate: float) -> Slip | None:
        return mistakes.slip(
            rng,
            rate,
            advice=self.advise(),
            need=self._need(),
            memory=self._memory,
            goal=self._goal,
            habits=self._habits,
        )

    def _fetch(self) -> Advice:
        sightings = self._spare_items()
        if not sightings:
            absent = ", and I see none." if self._memory.just_looked else "."
            return self._search(self._goal.item, absent)
        reach = self._in_reach()
        name, place = min(sightings, key=lambda sighting: sighting[1] not in reach)
        if place not in reach:
            return self._say(f". I saw {name} on {place}.", reasons.RETURN, [f"go to {place}"])
        if place in self._memory.closed:
            return self._open(".", place)
        takes = [f"take {other} from {place}" for other, where in sightings if where == place]
        return self._say(f", and here is {name}.", reasons.TAKE, takes)

    def _search(self, item: str, status: str) -> Advice:
        memory, reach = self._memory, self._in_reach()
        promise = {r: self._habits.promise(item, r) for r in memory.receptacles}
        searched = memory.seen.keys() - self._worth_another_look()
        # If all was searched in vain, the item was seen nowhere, and a second round does no harm.
        left = [r for r in memory.receptacles if r not in searched] or memory.receptacles
        left = [r for r in left if promise[r] > 0] or left
        left = sorted(left, key=lambda r: (-promise[r], kind(r), -_number(r)))
        if memory.facing in left and memory.facing in memory.closed:
            return self._open(status, memory.facing)

        target = left[0]
        if memory.facing == f"{kind(target)} {_number(target) + 1}" and not memory.just_failed:
            reason = reasons.NEXT_OF_KIND
        else:
            highest = {kind(r): r for r in sorted(left, key=_number)}
            order = dict.fromkeys(highest[kind(r)] for r in left)
            status += f" {reasons.PLAN} {', '.join(order)}."
            reason = reasons.NEXT_KIND if memory.facing else reasons.START
        # `go to` does nothing for a receptacle that shares the player's spot.
        reason = reasons.SAME_SPOT if target in reach else reason
        good = [r for r in left if promise[r] >= _AS_GOOD * promise[target]]
        return self._say(
            status, reason, [f"{'examine' if r in reach else 'go to'} {r}" for r in good]
        )

    def _treat(self, held: str, treatment: Treatment) -> Advice:
        status = f". I hold {held}, not yet {ADJECTIVES[treatment]}."
        appliances = self._all(APPLIANCES[treatment])
        if here := [r for r in appliances if r in self._in_reach()]:
            return self._say(status, reasons.TREAT, [f"{treatment} {held} with {r}" for r in here])
        return self._say(status, reasons.TO_APPLIANCE, [f"go to {r}" for r in appliances])

    def _light(self, held: str) -> Advice:
        status = f". I hold {held}."
        if not (lamps := self._lamps()):
            return self._search(self._goal.place, status)
        if here := [lamp for lamp, place in lamps if place in self._in_reach()]:
            return self._say(status, reasons.LIGHT, [f"use {lamp}" for lamp in here])
        return self._say(status, reasons.TO_LAMP, [f"go to {place}" for _, place in lamps])

    def _deliver(self, held: str) -> Advice:
        status = f". I hold {held}, ready."
        return self._put(held, self._destinations(), status, reasons.TO_GOAL, reasons.DELIVER)

    def _put_back(self, held: str) -> Advice:
        memory = self._memory
        # A few objects start where the game would never let a player put them.
        places = sorted(memory.receptacles, key=lambda r: r != memory.taken_from)
        places = [r for r in places if self._habits.fits(r, held)] or places
        status = f". I hold {held}, which I must put down."
        return self._put(held, places[:1], status, reasons.PUT_BACK, reasons.PUT_BACK)

    def _put(
        self, held: str, places: list[str], status: str, far: reasons.Reason, near: reasons.Reason
    ) -> Advice:
        here = [r for r in places if r in self._in_reach()]
        if not here:
            return self._say(status, far, [f"go to {r}" for r in places])
        place = self._memory.facing if self._memory.facing in here else here[0]
        if place in self._memory.closed:
            return self._open(status, place)
        if place not in self._memory.seen:
            return self._say(status, reasons.SAME_SPOT, [f"examine {place}"])
        return self._say(status, near, [self._grammar.put_command.format(o=held, r=place)])

    def _open(self, status: str, receptacle: str) -> Advice:
        return self._say(f"{status} It is closed.", reasons.OPEN, [f"open {receptacle}"])

    def _say(self, status: str, reason: reasons.Reason, actions: list[str]) -> Advice:
        thought = self._need() + status
        return Advice(thought, actions[0], reason.cue, reason.remedy, tuple(actions[1:]))

    def _need(self) -> str:
        goal = self._goal
        if goal.count > 1:
            amount = "two" if self._still_needed() > 1 else "one more"
        else:
            amount = f"a {ADJECTIVES[goal.treatment]}" if goal.treatment else "a"
        failure = "That did nothing. " if self._memory.just_failed else ""
        # A lamp's place follows its name, where a tiny model can look the name up and so notice it.
        purpose = next((f"{lamp} on {place}" for lamp, place in self._lamps()), goal.place)
        return f"{failure}For the {purpose} I need {amount} {goal.item}"

    def _all(self, receptacle_kind: str) -> list[str]:
        return sorted(
            (r for r in self._memory.receptacles if kind(r) == receptacle_kind), key=_number
        )

    def _lamps(self) -> list[tuple[str, str]]:
        lamp = self._goal.place if self._goal.under_lamp else None
        return [(name, place) for name, place in self._memory.whereabouts() if kind(name) == lamp]

    def _destinations(self) -> list[str]:
        """Any receptacle of the goal's kind, until the first of two items has gone into one."""
        places = self._all(self._goal.place)
        used = collections.Counter(
            place
            for name, place in self._memory.placed.items()
            if place in places and kind(name) == self._goal.item
        )
        return [used.most_common(1)[0][0]] if used and self._goal.count > 1 else places

    def _delivered(self) -> set[str]:
        if self._goal.count == 1:
            return set()
        destination = self._destinations()[0]
        return {
            name
            for name, place in self._memory.whereabouts()
            if place == destination and kind(name) == self._goal.item
        }

    def _still_needed(self) -> int:
        return self._goal.count - len(self._delivered())

    def _spare_items(self) -> list[tuple[str, str]]:
        delivered, unsure = self._delivered(), self._worth_another_look()
        return [
            (name, place)
            for name, place in self._memory.whereabouts()
            if kind(name) == self._goal.item and name not in delivered and place not in unsure
        ]

    def _worth_another_look(self) -> set[str]:
        """The places to search again for a second item, because the first came from there.

        That can waste a step, and spares a tiny model having to count what it saw there.
        """
        return self._memory.picked_over if self._delivered() else set()


def _number(name: str) -> int:
    return int(name.rpartition(" ")[2])
