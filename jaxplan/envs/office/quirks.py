"""What the office's tools demand and don't say: orderings and formats."""

import copy
import dataclasses
import functools
import inspect
import random
from collections.abc import Callable, Mapping

from jaxplan.core.errors import ToolError
from jaxplan.core.tool_notes import AFTERWARDS, FIRST, Note
from jaxplan.core.tools import Call
from jaxplan.envs.office.books import JOBS, QUESTIONS, VALUES, Books

OPENERS = {"sign_in": "Account utility.", "connect": "Network utility.", "unlock": "Door utility."}
CLOSERS = {"save": "Storage utility.", "publish": "Board utility."}
NOT_READY, REJECTED = "Not ready.", "Rejected"

# A task writes its values in the first way.
_SPELLINGS: dict[str, tuple[Callable[[str], str], ...]] = {
    "person": (str, "@{}".format, str.upper),
    "room": (str, str.upper, "#{}".format),
    "day": (str, lambda day: day[:3].upper(), lambda day: f"D{VALUES['day'].index(day) + 1}"),
    "time": (str, lambda t: f"{int(t[0]) + 12}:00", lambda t: f"{int(t[0]) + 12}h"),
    "amount": (str, "${}".format, "{}.00".format),
}
FORMATS = 3


@dataclasses.dataclass(frozen=True)
class Quirk:
    """The tool fails unless `first` was called. Its change is silently lost without `afterwards`.

    If it `explains`, its errors say what it wants.
    """

    first: str | None = None
    formats: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    afterwards: str | None = None
    explains: bool = False

    def notes(self, tool: str, rng: random.Random) -> list[Note]:
        examples = {p: spelled(p, rng.choice(VALUES[p]), way) for p, way in self.formats.items()}
        topics = {FIRST: self.first, **examples, AFTERWARDS: self.afterwards}
        return [Note(tool, topic, value) for topic, value in topics.items() if value]


QUIRKS = {
    "book_room": Quirk("sign_in", {"day": 1}),
    "free_room": Quirk(afterwards="save"),
    "who_booked": Quirk(formats={"room": 1}),
    "grant_access": Quirk("unlock", {"person": 1}, "publish"),
    "revoke_access": Quirk("connect"),
    "move_desk": Quirk(),
    "find_desk": Quirk(formats={"person": 2}, explains=True),
    "pay": Quirk("sign_in", {"amount": 2}),
    "charge": Quirk(formats={"amount": 1}, afterwards="save"),
    "get_balance": Quirk("connect", explains=True),
    "set_budget": Quirk(formats={"amount": 2}, afterwards="publish"),
    "order_lunch": Quirk(),
    "remind": Quirk(formats={"time": 1}),
    "clean_room": Quirk("connect", {"time": 2}),
    "give_leave": Quirk(formats={"day": 2, "person": 1}),
}
# What the descriptions do say. Only the first is true.
CLAIMS = (
    Note("book_room", FIRST, "sign_in"),
    Note("who_booked", "room", "#red"),
    Note("revoke_access", FIRST, "unlock"),
    Note("order_lunch", "day", "MON"),
    Note("remind", "time", "15h"),
)


def random_quirk(tool: str, rng: random.Random) -> Quirk:
    return Quirk(
        rng.choice(list(OPENERS)) if rng.random() < 0.4 else None,
        {p: rng.randrange(1, FORMATS) for p in parameters(tool) if rng.random() < 0.4},
        rng.choice(list(CLOSERS)) if rng.random() < 0.35 and tool not in QUESTIONS else None,
        explains=rng.random() < 0.2,
    )


@functools.cache
def parameters(tool: str) -> tuple[str, ...]:
    return tuple(inspect.signature(getattr(Books, tool)).parameters)[1:] if tool in JOBS else ()


def spelled(parameter: str, value: str, way: int) -> str:
    return _SPELLINGS[parameter][way](value)


@functools.cache
def readings(parameter: str) -> dict[str, tuple[str, int]]:
    """For each spelling, its value and its way."""
    ways = ((value, way) for value in VALUES[parameter] for way in range(FORMATS))
    return {spelled(parameter, *reading): reading for reading in ways}


class Desk:
    """Carries out calls on the books, once they meet the demands of each tool's quirk."""

    def __init__(self, books: Books, quirks: Mapping[str, Quirk]) -> None:
        self.books, self._quirks = books, quirks
        self._opened: set[str] = set()
        self._drafts: dict[str, list[Call]] = {closer: [] for closer in CLOSERS}

    def call(self, call: Call) -> str:
        if call.name in OPENERS:
            self._opened.add(call.name)
            return "OK."
        if call.name in CLOSERS:
            while self._drafts[call.name]:
                perform(self.books, self._drafts[call.name].pop(0))
            return "OK."
        quirk = self._quirks[call.name]
        plain = self._understood(call, quirk)
        if not quirk.afterwards:
            return perform(self.books, plain)
        reply = perform(copy.deepcopy(self.books), plain)
        self._drafts[quirk.afterwards].append(plain)
        return reply

    def _understood(self, call: Call, quirk: Quirk) -> Call:
        if quirk.first and quirk.first not in self._opened:
            wanted = Note(call.name, FIRST, quirk.first)
            raise ToolError(str(wanted) if quirk.explains else NOT_READY)
        arguments = {}
        for name in parameters(call.name):
            arguments[name], way = readings(name).get(call.arguments[name], ("", None))
            if way != (right := quirk.formats.get(name, 0)):
                wanted = Note(call.name, name, spelled(name, VALUES[name][0], right))
                raise ToolError(str(wanted) if quirk.explains else f"{REJECTED} {name}.")
        return Call(call.name, arguments)


def perform(books: Books, call: Call) -> str:
    return getattr(books, call.name)(**call.arguments)
