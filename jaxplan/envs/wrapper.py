"""Environments that are made of others."""

import copy
import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from jaxplan.core.action_knowledge import ActionKnowledge
from jaxplan.core.errors import InputError, unknown
from jaxplan.core.protocols import Agent, AsyncEnvironment, Environment, MakeEnvironment
from jaxplan.core.records import Advice, History, Outcome


def _passed_on(method: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.inner, method)(*args, **kwargs)


class Wrapper(Environment):
    """An environment that passes every call on to `inner`, for subclasses to change a few."""

    tasks = _passed_on("tasks")
    instruction = _passed_on("instruction")
    practice_tasks = _passed_on("practice_tasks")
    origin = _passed_on("origin")
    fingerprint = _passed_on("fingerprint")
    part_for = _passed_on("part_for")
    task_type = _passed_on("task_type")
    shown_type = _passed_on("shown_type")
    action_knowledge = _passed_on("action_knowledge")
    knowledge = _passed_on("knowledge")
    agent_view = _passed_on("agent_view")
    parse_action = _passed_on("parse_action")
    near_enough = _passed_on("near_enough")
    admissible_actions = _passed_on("admissible_actions")
    simulation_note = _passed_on("simulation_note")
    expert = _passed_on("expert")
    baselines = _passed_on("baselines")
    close = _passed_on("close")

    def __init__(self, inner: Environment) -> None:
        self.name, self.splits, self.other_tests = inner.name, inner.splits, inner.other_tests
        self.worker_limit = inner.worker_limit
        self._wrap(inner)

    def _wrap(self, inner: Environment) -> None:
        self.inner, self.max_steps, self.example_plan = inner, inner.max_steps, inner.example_plan

    @property
    def unwrapped_parts(self) -> list[Environment]:
        """The plain environments that it is made of."""
        return self.inner.unwrapped_parts if isinstance(self.inner, Wrapper) else [self.inner]

    def reset(self, task: str) -> str:
        opening = self.inner.reset(task)
        self._wrap(self.inner)
        return opening

    def step(self, action: str) -> Outcome:
        return self.inner.step(action)

    def clone(self) -> Self:
        return self._around(self.inner.clone())

    def imagined(self, seed: int) -> Self:
        return self._around(self.inner.imagined(seed))

    def _around(self, inner: Environment) -> Self:
        twin = copy.copy(self)
        twin.inner = inner
        return twin


class Mixture(Wrapper):
    """The tasks of several environments in turn, each named ENVIRONMENT/TASK."""

    def __init__(self, makers: Sequence[MakeEnvironment]) -> None:
        parts = [make() for make in makers]
        super().__init__(parts[0])
        self._parts = {part.name: part for part in parts}
        self._makers = dict(zip((part.name for part in parts), makers, strict=True))
        self.name = "+".join(part.name for part in parts)
        self.splits = tuple(s for s in self.splits if all(s in part.splits for part in parts))
        self.other_tests = tuple(s for part in parts for s in (*part.other_tests, part.splits[-1]))
        self.worker_limit = min(filter(None, (part.worker_limit for part in parts)), default=None)
        if len(self._parts) < len(parts) or not self.splits:
            raise InputError(f"{self.name} must name different environments that share a split.")
        if waiting := [part.name for part in parts if isinstance(part, AsyncEnvironment)]:
            raise InputError(f"{waiting[0]} has tools, and can't be mixed. Run it by itself.")

    @property
    def unwrapped_parts(self) -> list[Environment]:
        return list(self._parts.values())

    def tasks(self, split: str) -> Sequence[str]:
        return self._in_turn({name: part.tasks(split) for name, part in self._parts.items()})

    def reset(self, task: str) -> str:
        name, own = self._named(task)
        self.inner.close()
        self.inner = self._makers[name]()  # A new one, because a clone shares `_parts`.
        return super().reset(own)

    def practice_tasks(self, count: int) -> Sequence[str]:
        named = {name: part.practice_tasks(count) for name, part in self._parts.items()}
        return self._in_turn(named)[:count]

    def origin(self, split: str) -> str:
        return " and ".join(part.origin(split) for part in self._parts.values())

    def fingerprint(self, split: str) -> str:
        hashes = (part.fingerprint(split) for part in self._parts.values())
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()

    def part_for(self, task: str) -> Environment:
        return self._parts[self._named(task)[0]]

    def task_type(self, task: str) -> str:
        return self.part_for(task).task_type(self._named(task)[1])

    def near_enough(self, history: History, advice: Advice) -> Callable[[str], bool] | None:
        return advice.accepts  # The part in play need not be the one that this history is from.

    def action_knowledge(self) -> ActionKnowledge:
        return {}

    def baselines(self) -> Mapping[str, Agent]:
        return {}

    def _named(self, task: str) -> tuple[str, str]:
        name, _, own = task.partition("/")
        if name not in self._parts:
            raise unknown(f"environment at the start of the task {task!r}:", name, self._parts)
        return name, own

    @staticmethod
    def _in_turn(tasks: Mapping[str, Sequence[str]]) -> list[str]:
        named = ([f"{name}/{task}" for task in own] for name, own in tasks.items())
        return [task for turn in itertools.zip_longest(*named) for task in turn if task]
