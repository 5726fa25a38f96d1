"""The office as an Environment. A task is SPLIT/NUMBER, and is made from that name."""

import functools
import random
from collections.abc import Mapping, Sequence

from jaxplan.core import tools
from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import PRACTICE, Expert, practice_names
from jaxplan.core.records import Outcome
from jaxplan.core.tools import Call, Scenario, Tool
from jaxplan.envs.office import tasks, variants
from jaxplan.envs.office.books import JOBS, Books
from jaxplan.envs.office.quirks import CLAIMS, CLOSERS, OPENERS, QUIRKS, Desk, parameters
from jaxplan.envs.office.reader import Reader
from jaxplan.envs.tools.env import ToolEnvironment
from jaxplan.envs.tools.schemas import object_schema

_SIZES = {"train": 4000, "valid": 100, "test": 200}
_REAL = variants.Variant(QUIRKS, variants.descriptions_with(CLAIMS))


class Office(ToolEnvironment):
    """Errands with tools. Training tasks are in made-up offices, whose quirks are different."""

    name, splits, judged, has_templates = "office", tuple(_SIZES), False, True
    shows_example = False  # Its tiny agent is trained on calls.
    always_offered = (*OPENERS, *CLOSERS)

    def catalogue(self) -> Mapping[str, Tool]:
        return _catalogue()

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, _SIZES)
        return [f"{split}/{number}" for number in range(_SIZES[split])]

    def practice_tasks(self, count: int) -> Sequence[str]:
        return practice_names(count)

    def own_task(self, task: str) -> Scenario:
        split, _, number = task.partition("/")
        if not number.isdecimal() or (split not in _SIZES and f"{split}/" != PRACTICE):
            raise InputError(f"The office has no task {task!r}. A task is named like test/7.")
        return tasks.drawn_task(task, test=split == "test")

    def origin(self, split: str) -> str:
        return "the built-in office tools, checked by code"

    def tool_groups(self, tasks: Sequence[str]) -> list[tuple[str, ...]]:
        return [tuple(JOBS)]

    def templated(self, gold: Sequence[str], rng: random.Random) -> Scenario | None:
        return None if tasks.is_test(gold) else tasks.task_for(gold, rng)

    def reset(self, task: str) -> str:
        opening = super().reset(task)
        self._task, self._variant = task, _variant_for(task)
        books = Books.drawn(self.scenario.key["books"] if self.scenario.key else 0)
        self._desk = Desk(books, self._variant.quirks)
        return opening

    def instruction(self) -> str:
        variant = self._variant
        return tools.redescribed(super().instruction(), variant.descriptions, variant.workflow)

    async def reply(self, tool: Tool, call: Call) -> str:
        return self._desk.call(call)

    async def grade(self, answer: str) -> Outcome:
        if self.scenario.key is None:
            return await super().grade(answer)
        books, expected = tasks.solution(self.scenario)
        right = self._desk.books == books and expected in (None, answer.strip(' ."$').lower())
        return Outcome("Finished.", float(right), done=True, success=right)

    def expert(self) -> Expert:
        """Makes an expert that reads the notes shown, and in training the true ones if stuck."""
        jobs, shown = tasks.jobs(self.scenario), self.instruction()
        if self._task.startswith(PRACTICE):
            return Reader(jobs, shown, self.exchanges)
        help_on = self._variant.help_on(random.Random(self._task))
        known = " ".join(help_on.values()) if self._variant is _REAL else shown
        return Reader(jobs, known, self.exchanges, help_on)


def _variant_for(task: str) -> variants.Variant:
    rng = random.Random(f"office {task}")
    if task.startswith(PRACTICE):
        return variants.documented_variant(rng)
    return variants.bare_variant(rng) if task.startswith("train/") else _REAL


@functools.cache
def _catalogue() -> dict[str, Tool]:
    return {
        name: Tool(name, text, object_schema({p: {"type": "string"} for p in parameters(name)}))
        for name, text in {**OPENERS, **CLOSERS, **_REAL.descriptions}.items()
    }
