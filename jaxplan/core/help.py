"""The record of a request for help, whether it is for a rule, a simulation or a user's own kind."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from jaxplan.core.errors import InputError

# What a call of a world model predicted, or why it predicted nothing.
Forecast = Literal["won", "lost", "open", "malformed", "failed", "refused"]

BUILT_IN_KINDS = ("simulation", "knowledge", "reflection")


@dataclasses.dataclass(frozen=True)
class Help:
    """One request for help, which an agent reports in its `Turn`.

    `kind` is "knowledge", "reflection", "simulation" or a word of your own, such as "search".
    `answer` is None if nothing new arrived, as when the prompt holds the knowledge at every step.
    RL charges its price times `cost`. A request whose answer the agent never `used` is stored,
    and is neither counted nor priced.
    """

    kind: str
    query: str = ""
    answer: str | None = None
    cost: float = 1.0
    used: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.kind, str) and self.kind.isidentifier()):
            raise InputError(f'A kind of help is one word, such as "web_search": {self.kind!r}.')
        if not (isinstance(self.query, str) and isinstance(self.answer, str | None)):
            raise InputError(f"The query and the answer must be strings in {self}.")
        if not (isinstance(self.cost, numbers.Real) and 0 <= self.cost < math.inf):
            raise InputError(f"The cost must be a finite number of at least 0 in {self}.")
        vars(self).update(cost=float(self.cost), used=bool(self.used))  # JSON takes no NumPy type.


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorldModelCall(Help):
    """A simulation of `actions`. `result` is what the agent was told, after `taken` of them."""

    actions: tuple[str, ...]
    result: str
    forecast: Forecast
    taken: int

    @classmethod
    def of(cls, actions: Sequence[str], result: str, forecast: Forecast, taken: int = 0) -> Self:
        request = ("simulation", "; ".join(actions), result)
        return cls(*request, actions=tuple(actions), result=result, forecast=forecast, taken=taken)

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("actions", "result", "forecast", "taken")}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return cls.of(row["actions"], row["result"], row["forecast"], row.get("taken", 0))


@dataclasses.dataclass(frozen=True)
class WorldModelTurn:
    """A turn in which the agent called a world model and did not act. `note` ends the reply."""

    text: str
    calls: tuple[WorldModelCall, ...]
    note: str = ""

    @property
    def reply(self) -> str:
        return "\n".join(filter(None, [*(call.result for call in self.calls), self.note]))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"calls": [call.to_json() for call in self.calls]}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return cls(row["text"], tuple(map(WorldModelCall.from_json, row["calls"])), row["note"])


def in_order(kinds: Iterable[str]) -> list[str]:
    """Each kind once, as tables list them: the built-in ones, and then the others by name."""
    own = set(kinds)
    return [kind for kind in BUILT_IN_KINDS if kind in own] + sorted(own - set(BUILT_IN_KINDS))


def rule_in(help: Iterable[Help]) -> str | None:
    """The knowledge that a turn was given, or the lesson: a reflection that it did not ask for."""
    given = (r for r in help if r.kind == "knowledge" or (r.kind == "reflection" and not r.query))
    return next((request.answer for request in given if request.answer is not None), None)
