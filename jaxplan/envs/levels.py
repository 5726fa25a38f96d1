"""Splits whose levels are made from their tasks' names, which are SPLIT/NUMBER."""

import abc
import hashlib
import random
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import Environment

Level = TypeVar("Level")

SIZES = {"train": 100_000, "valid": 300, "test": 300}
_SHARES = ("valid", "test", *["train"] * 8)


class Generated(Environment):
    """An environment that draws each task's level. With `shows_images`, it shows pictures."""

    splits, shows_images = tuple(SIZES), False

    @abc.abstractmethod
    def level(self, task: str) -> object: ...

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, SIZES)
        return [f"{split}/{number}" for number in range(SIZES[split])]

    def fingerprint(self, split: str) -> str:
        """Hashes a split's levels: all of a test's, and the same number of those for training."""
        levels = [self.level(task) for task in self.tasks(split)[: SIZES["test"]]]
        return hashlib.sha256(repr(levels).encode()).hexdigest()


def number_of(task: str) -> int:
    split, _, number = task.partition("/")
    if not number.isdecimal() or int(number) >= SIZES.get(split, 0):
        raise InputError(f"There is no task {task!r}. A task is named like test/7.")
    return int(number)


def first_drawn(task: str, draw: Callable[[random.Random], Level | None]) -> Level:
    """The first level that `draw` doesn't reject."""
    number_of(task)  # Refuses a name that is no task's.
    rng = random.Random(task)
    while (level := draw(rng)) is None:
        pass
    return level


def split_of(fixed_parts: Iterable[Sequence[tuple[int, int]]]) -> str:
    """Picks a level's split by what no move changes, so no test position comes up in training."""
    digest = hashlib.sha256(repr([sorted(part) for part in fixed_parts]).encode()).digest()
    return _SHARES[int.from_bytes(digest[:4]) % len(_SHARES)]
