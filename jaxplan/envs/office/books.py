"""The office's records, and the 15 tools that work on them, without their quirks."""

import dataclasses
import random
from typing import Self

from jaxplan.core.errors import ToolError

VALUES = {
    "person": ("ada", "ben", "cleo", "dev", "eva", "finn"),
    "room": ("blue", "green", "red", "amber", "white"),
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday"),
    "time": ("1pm", "2pm", "3pm", "4pm", "5pm"),
    "amount": ("5", "20", "30", "40", "50"),
}


@dataclasses.dataclass
class Books:
    """The office's records. Each method is a tool, and its docstring is the description."""

    bookings: dict[tuple[str, str], str]
    access: set[tuple[str, str]]
    desks: dict[str, str]
    balances: dict[str, int]
    budgets: dict[str, int] = dataclasses.field(default_factory=dict)
    lunches: dict[str, int] = dataclasses.field(default_factory=dict)
    reminders: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    cleanings: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    leave: set[tuple[str, str]] = dataclasses.field(default_factory=set)

    @classmethod
    def drawn(cls, seed: int) -> Self:
        rng = random.Random(seed)
        people, rooms, days = VALUES["person"], VALUES["room"], VALUES["day"]
        return cls(
            {(room, day): rng.choice(people) for room in rooms for day in rng.sample(days, 2)},
            {(person, room) for person in people for room in rng.sample(rooms, 2)},
            {person: rng.choice(rooms) for person in people},
            {person: 10 * rng.randint(2, 9) for person in people},
        )

    def book_room(self, day: str, room: str) -> str:
        """Books a room."""
        _require((room, day) not in self.bookings, "That room is taken.")
        self.bookings[room, day] = "you"
        return "Booked."

    def free_room(self, day: str, room: str) -> str:
        """Ends a booking."""
        _require((room, day) in self.bookings, "That room is not booked.")
        del self.bookings[room, day]
        return "Freed."

    def who_booked(self, day: str, room: str) -> str:
        """Looks up a booking."""
        _require((room, day) in self.bookings, "That room is not booked.")
        return f'It is "{self.bookings[room, day]}".'

    def grant_access(self, person: str, room: str) -> str:
        """Opens a door to someone."""
        _require((person, room) not in self.access, "They have access already.")
        self.access.add((person, room))
        return "Granted."

    def revoke_access(self, person: str, room: str) -> str:
        """Closes a door to someone."""
        _require((person, room) in self.access, "They have no access.")
        self.access.remove((person, room))
        return "Revoked."

    def move_desk(self, person: str, room: str) -> str:
        """Moves a desk."""
        _require(self.desks[person] != room, "Their desk is there already.")
        self.desks[person] = room
        return "Moved."

    def find_desk(self, person: str) -> str:
        """Looks up a desk."""
        return f'It is "{self.desks[person]}".'

    def pay(self, amount: str, person: str) -> str:
        """Adds to an account."""
        self.balances[person] += int(amount)
        return "Paid."

    def charge(self, amount: str, person: str) -> str:
        """Takes from an account."""
        _require(self.balances[person] >= int(amount), "They don't have that much.")
        self.balances[person] -= int(amount)
        return "Charged."

    def get_balance(self, person: str) -> str:
        """Looks up an account."""
        return f'It is "{self.balances[person]}".'

    def set_budget(self, amount: str, room: str) -> str:
        """Sets a budget."""
        self.budgets[room] = int(amount)
        return "Set."

    def order_lunch(self, amount: str, day: str) -> str:
        """Orders food."""
        self.lunches[day] = self.lunches.get(day, 0) + int(amount)
        return "Ordered."

    def remind(self, person: str, time: str) -> str:
        """Sets a reminder."""
        self.reminders.add((person, time))
        return "Noted."

    def clean_room(self, room: str, time: str) -> str:
        """Calls the cleaners."""
        self.cleanings.add((room, time))
        return "Scheduled."

    def give_leave(self, day: str, person: str) -> str:
        """Records time off."""
        self.leave.add((person, day))
        return "Recorded."


# How a task asks for each tool's work. A question comes last, and its reply has the answer.
ERRANDS = {
    "book_room": 'Book the "{room}" room for "{day}".',
    "free_room": 'Cancel the "{room}" room on "{day}".',
    "grant_access": 'Let "{person}" into the "{room}" room.',
    "revoke_access": 'Bar "{person}" from the "{room}" room.',
    "move_desk": 'Seat "{person}" in the "{room}" room.',
    "pay": 'Pay "{person}" "{amount}" dollars.',
    "charge": 'Bill "{person}" "{amount}" dollars.',
    "set_budget": 'Allow the "{room}" room "{amount}" dollars.',
    "order_lunch": 'Order "{amount}" lunches for "{day}".',
    "remind": 'Remind "{person}" at "{time}".',
    "clean_room": 'Have the "{room}" room cleaned at "{time}".',
    "give_leave": 'Give "{person}" "{day}" off.',
}
QUESTIONS = {
    "who_booked": 'Who has the "{room}" room on "{day}"?',
    "find_desk": 'Where does "{person}" sit?',
    "get_balance": 'How much does "{person}" have?',
}
JOBS = ERRANDS | QUESTIONS


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ToolError(problem)
