"""Finds the rows of a data set that are on an environment's held-out tasks."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress
from jaxplan.core.protocols import PRACTICE, Environment
from jaxplan.data.layouts import Record
from jaxplan.envs import OPENINGS


class RowTask(NamedTuple):
    """What a row shows of its task: any name, and a hash of its opening observation."""

    name: str | None
    opening: bytes


@dataclasses.dataclass(frozen=True)
class Overlap:
    """The held-out task that a row is on, as told `by_name` or else by its opening."""

    split: str
    task: str
    by_name: bool


def row_task(record: Record) -> RowTask:
    return RowTask(record.task, _opening_key(turns.after_instruction(record.messages)[0].content))


def is_for_training(split: str) -> bool:
    return split.startswith("train")


def overlaps(
    rows: Collection[RowTask], env: Environment, splits: Iterable[str]
) -> dict[RowTask, Overlap]:
    """Those of the rows that are on a task of these splits, and can't be on a training task.

    A row that names one of the environment's tasks goes by that, since two tasks may open alike.
    """
    held_out = {task: split for split in splits for task in env.tasks(split)}
    training = _training_tasks(env)
    names = _names(held_out, training)
    found, unnamed = {}, []
    for row in rows:
        name = row.name or ""
        if task := names.get(name, names.get(name_key(name))):
            found[row] = Overlap(held_out[task], task, by_name=True)
        # A bare number may be the row's own, and no task's.
        elif name.isdecimal() or (task is None and not name.startswith(PRACTICE)):
            unnamed.append(row)
    alike = _opened_only_by(list(held_out), training, env, {row.opening for row in unnamed})
    for row in unnamed:
        if task := alike.get(row.opening):
            found[row] = Overlap(held_out[task], task, by_name=False)
    return found


def name_key(task: str) -> str:
    """The last two folders of a path, which is how the papers name a game."""
    return "/".join(task.removesuffix("/game.tw-pddl").split("/")[-2:])


def tasks_if_any(env: Environment, split: str) -> Sequence[str]:
    """With recorded trajectories, a run needs no data for the splits that it doesn't play."""
    with contextlib.suppress(InputError):
        return env.tasks(split)
    return ()


def _training_tasks(env: Environment) -> list[str]:
    splits = filter(is_for_training, env.splits)
    return [task for split in splits for task in tasks_if_any(env, split)]


def _names(held_out: Collection[str], training: Collection[str]) -> dict[str, str]:
    """The held-out task that each name or key stands for, or "" if it is a training task's."""
    ours, theirs = {name_key(task): task for task in held_out}, set(map(name_key, training))
    keys = {key: ours.get(key, "") for key in ours.keys() ^ theirs}  # One in both tells nothing.
    return keys | {task: task for task in held_out} | dict.fromkeys(training, "")


def _opened_only_by(
    held_out: Sequence[str], training: Sequence[str], env: Environment, openings: set[bytes]
) -> dict[bytes, str]:
    """For each of the openings that no training task has, a held-out task that has it."""
    tasks = dict(_openings(env, held_out if openings else (), "opening held-out tasks"))
    if len(tasks) == 1 < len(held_out):  # They all open alike, so an opening tells nothing.
        return {}
    suspects = {opening: task for opening, task in tasks.items() if opening in openings}
    of_training = _openings(env, training, "opening training tasks")
    while suspects and (opened := next(of_training, None)):
        suspects.pop(opened[0], None)
    return suspects


def _openings(env: Environment, tasks: Sequence[str], label: str) -> Iterator[tuple[bytes, str]]:
    progress = Progress(label, len(tasks))
    for task in tasks:
        yield _opening_key(env.agent_view(env.reset(task))), task
        progress.advance()


def _opening_key(opening: str) -> bytes:
    """The same for the ways in which the papers' harnesses render one opening."""
    text = opening.strip().removeprefix(turns.OBSERVATION)
    if starts := [text.index(sign) for sign in OPENINGS.values() if sign in text]:
        # A price limit is drawn at random.
        text = re.sub(r"\[SEP\]|, and price lower than \S+ dollars|\W", " ", text[min(starts) :])
    return hashlib.blake2b(" ".join(text.lower().split()).encode(), digest_size=16).digest()
