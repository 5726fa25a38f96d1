"""Chooses which of a split's tasks to play."""

import random
from collections.abc import Sequence

from jaxplan.core.errors import InputError, require_known, unknown
from jaxplan.core.protocols import Environment


def some_tasks(
    env: Environment, split: str, count: int | None, types: Sequence[str] | None = None
) -> list[str]:
    """All of a split, or the same random part of it for every agent and seed."""
    chosen = set(shuffled_tasks(env, split, types)[:count])
    return [task for task in env.tasks(split) if task in chosen]


def shuffled_tasks(env: Environment, split: str, types: Sequence[str] | None = None) -> list[str]:
    require_known("split", split, env.splits)
    if not (tasks := list(env.tasks(split))):
        raise InputError(f"The split {split!r} of {env.name!r} has no tasks. Check its data.")
    known = {env.task_type(task) for task in tasks} if types else set()
    for missing in set(types or ()) - known:
        raise unknown(f"task type in {split}", missing, known)
    return of_types(env, random.Random(0).sample(tasks, len(tasks)), types)


def of_types(env: Environment, tasks: Sequence[str], types: Sequence[str] | None) -> list[str]:
    return [task for task in tasks if not types or env.task_type(task) in types]
