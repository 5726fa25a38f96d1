"""The office's tasks: a few jobs, and a key by which code checks them."""

import random
import zlib
from collections.abc import Sequence

from jaxplan.core.errors import ToolError
from jaxplan.core.tools import Call, Scenario
from jaxplan.envs.office.books import JOBS, QUESTIONS, VALUES, Books
from jaxplan.envs.office.quirks import parameters, perform

_TEST_SHARE = 5  # One in so many sets of tools is kept for the test.


def is_test(gold: Sequence[str]) -> bool:
    """Whether this set of tools is kept for the test, so that no other task has it."""
    return len(gold) > 1 and zlib.crc32(" ".join(sorted(gold)).encode()) % _TEST_SHARE == 0


def drawn_task(name: str, *, test: bool) -> Scenario:
    rng = random.Random(name)
    size = rng.choice((2, 3))
    while True:
        gold = rng.sample(list(JOBS), size)
        if is_test(gold) == test and (task := task_for(gold, rng)):
            return task


def task_for(gold: Sequence[str], rng: random.Random) -> Scenario | None:
    """Draws a task that needs these tools. None if they make no task, as two questions don't."""
    if not set(gold) <= set(JOBS) or len(set(gold) & set(QUESTIONS)) > 1:
        return None
    gold = sorted(gold, key=lambda tool: tool in QUESTIONS)
    offered = sorted({*gold, rng.choice(list(JOBS))})
    while True:
        calls = [Call(tool, {p: rng.choice(VALUES[p]) for p in parameters(tool)}) for tool in gold]
        goal = " ".join(f"{n}. {wording(call)}" for n, call in enumerate(calls, start=1))
        key = {"books": rng.getrandbits(31), "calls": [[c.name, c.arguments] for c in calls]}
        task = Scenario(goal=goal, gold=tuple(gold), offered=tuple(offered), key=key)
        try:
            solution(task)
        except ToolError:
            continue
        return task


def wording(call: Call) -> str:
    return JOBS[call.name].format(**call.arguments)


def jobs(task: Scenario) -> list[Call]:
    return [Call(name, arguments) for name, arguments in task.key["calls"]]


def solution(task: Scenario) -> tuple[Books, str | None]:
    """The books as they must end, and the answer if there is a question."""
    books = Books.drawn(task.key["books"])
    replies = [perform(books, call) for call in jobs(task)]
    return books, answer_in(replies[-1])


def answer_in(reply: str) -> str | None:
    return reply.split('"')[1] if '"' in reply else None
