"""Finds the rows of a data set that are on an environment's held-out tasks."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress
from jaxplan.core.protocols import PRACTICE, Environment
from jaxplan.data.layouts import Record
from jaxplan.envs import OPENINGS, origin_of

_LABELS = re.compile(r"(?i)\A(?:(?:observation|question|task|goal|user):\s*)+")


class RowTask(NamedTuple):
    """What a row shows of its task: any name, and hashes of what may be its opening observation."""

    name: str | None
    openings: tuple[bytes, ...]


@dataclasses.dataclass(frozen=True)
class Overlap:
    """The held-out task that a row is on. A "shared opening" is also a training task's."""

    split: str
    task: str
    sign: Literal["name", "opening", "shared opening"]


def row_task(record: Record) -> RowTask:
    text = turns.after_instruction(record.messages)[0].content.strip()
    # A log may put its instruction before the observation, in the same turn.
    ends = (text, text.rpartition("\n\n")[2], text.rpartition("\n")[2])
    return RowTask(record.task, tuple(dict.fromkeys(map(_opening_key, ends))))


def is_for_training(split: str) -> bool:
    return split.startswith("train")


def overlaps(
    rows: Collection[RowTask], env: Environment, splits: Iterable[str]
) -> dict[RowTask, Overlap]:
    """Those of the rows that are on a task of these splits, or may be.

    A row that names one of the environment's tasks goes by that, since two tasks may open alike.
    """
    held_out = {task: split for split in splits for task in env.tasks(split)}
    training = _training_tasks(env)
    names = _names(held_out, training)
    found, unnamed = {}, []
    for row in rows:
        name = row.name or ""
        if task := names.get(name, names.get(name_key(name))):
            found[row] = Overlap(held_out[task], task, "name")
        # A bare number may be the row's own, and no task's.
        elif name.isdecimal() or (task is None and not name.startswith(PRACTICE)):
            unnamed.append(row)
    tasks = dict(_openings(env, list(held_out) if unnamed else (), "opening held-out tasks"))
    if len(tasks) == 1 < len(held_out):  # They all open alike, so an opening tells nothing.
        return found
    # A row may end as a held-out task opens, and yet be the whole opening of a training task.
    suspects = {
        row: (key, row.openings[0]) for row in unnamed for key in row.openings[::-1] if key in tasks
    }
    unshared = _without_those_of(training, env, set().union(*suspects.values()))
    for row, (key, whole) in suspects.items():
        task, is_sure = tasks[key], {key, whole} <= unshared
        found[row] = Overlap(held_out[task], task, "opening" if is_sure else "shared opening")
    return found


def training_tasks_of(rows: Sequence[RowTask], env: Environment) -> list[str | None]:
    """The training task that each row names, or else the only one that opens as it does."""
    training = _training_tasks(env)
    names = {name_key(task): task for task in training} | {task: task for task in training}
    named = [names.get(row.name or "", names.get(name_key(row.name or ""))) for row in rows]
    by_opening: dict[bytes, str | None] = {}
    for opening, task in _openings(env, () if all(named) else training, "opening training tasks"):
        by_opening[opening] = None if opening in by_opening else task
    opened = (next(filter(None, map(by_opening.get, row.openings)), None) for row in rows)
    return [name or task for name, task in zip(named, opened, strict=True)]


def name_key(task: str) -> str:
    """The last two folders of a path, which is how the papers name a game."""
    return "/".join(task.removesuffix("/game.tw-pddl").split("/")[-2:])


def tasks_if_any(env: Environment, split: str) -> Sequence[str]:
    """Lists a split's tasks, or none if its data is missing, as it may be in a run on logs."""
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


def _without_those_of(tasks: Sequence[str], env: Environment, openings: set[bytes]) -> set[bytes]:
    """The openings that none of the tasks has. It opens no more tasks than it must."""
    theirs = (opening for opening, _ in _openings(env, tasks, "opening training tasks"))
    while openings and (opening := next(theirs, None)):
        openings.discard(opening)
    return openings


def _openings(env: Environment, tasks: Sequence[str], label: str) -> Iterator[tuple[bytes, str]]:
    progress = Progress(label, len(tasks))
    for task in tasks:
        yield _opening_key(env.agent_view(env.reset(task))), task
        progress.advance()


def _opening_key(opening: str) -> bytes:
    """Hashes an opening observation, alike for each way that the papers' harnesses render it."""
    start = min((opening.index(sign) for sign in OPENINGS.values() if sign in opening), default=0)
    if origin_of(text := _LABELS.sub("", opening[start:].strip())):
        # A price limit is drawn at random.
        text = re.sub(r"\[SEP\]|, and price lower than \S+ dollars|\W", " ", text)
    return hashlib.blake2b(" ".join(text.lower().split()).encode(), digest_size=16).digest()
