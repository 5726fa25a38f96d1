"""Who teaches in a recipe: the environment's expert, or the trajectories at `expert.data`."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Environment, MakeEnvironment
from jaxplan.core.records import Conversation
from jaxplan.data import overlap, readers
from jaxplan.data.overlap import name_key
from jaxplan.envs import origin_of
from jaxplan.envs.recorded import Recorded, recording
from jaxplan.pipeline.sections import DataConfig

Key = TypeVar("Key")

_HELD_OUT = "held_out"
_MOST_HELD_OUT = 0.1
_SIGNS = {"name": "is on", "opening": "opens just like", "shared opening": "may be on"}


@dataclasses.dataclass(frozen=True)
class DemonstrationSource:
    """An environment with an expert and a `train` split. No model trains on its `held_out` one."""

    make_env: MakeEnvironment
    held_out: str
    fingerprint: str
    can_stray: bool
    recorded_tasks: Mapping[str, Conversation] | None = None

    def recordings_of(self, tasks: Iterable[str]) -> set[str]:
        names, recorded = set(map(name_key, tasks)), self.recorded_tasks or {}
        return {row for row, chat in recorded.items() if chat.task and name_key(chat.task) in names}

    def playable(self, tasks: Iterable[str], env: Environment) -> dict[str, str]:
        """For each of the expert's tasks, the one in `env` on which an agent can be compared."""
        if self.recorded_tasks is None:
            return {task: task for task in tasks}
        known, found = {name_key(task): task for task in env.tasks("train")}, {}
        for task in tasks:
            chat = self.recorded_tasks[task]
            if (name := name_key(chat.task or "")) not in known:
                raise InputError(
                    f"{chat.source}: this recipe plays the expert's tasks, so each row of "
                    f'expert.data must name a training task of {env.name} under "task".'
                )
            found[task] = known[name]
        return found


def demonstration_source(
    path: str | None,
    config: DataConfig,
    make_env: MakeEnvironment,
    tested: Sequence[str],
    held_out: int = 0,
) -> DemonstrationSource:
    """The environment's expert, or the trajectories at `path`, of which none may be `tested` on.

    Of those, up to `held_out` and at most a tenth are kept out of training.
    """
    if not path:
        if config.field:
            raise InputError(
                "--field names a key of the rows in expert.data. Set that, or drop it."
            )
        return DemonstrationSource(make_env, tested[0], make_env().fingerprint("train"), True)
    env, bad = make_env(), readers.BadRows(skip=config.skip_bad_rows)
    data = readers.ExampleFile(path, field=config.field, skip_bad_rows=config.skip_bad_rows)
    won = {}
    for number, chat in enumerate(data, start=1):
        if not isinstance(chat, Conversation):
            raise InputError(f"{chat.source}: expert.data needs trajectories, and this is a pair.")
        if not readers.is_lost(chat):
            won[f"row {number}"] = chat
    with contextlib.closing(env):
        instruction, opening = _start(env, tested[0])
        leaked = leaks(won, env, tested)
    if leaked and not config.skip_bad_rows:
        raise InputError(
            f"{next(iter(leaked.values()))} Of {path}, {readers.counted(len(leaked), 'episode')} "
            "may teach held-out tasks. Give episodes of training tasks, or leave these out with "
            "--skip-bad-rows."
        )
    recordings = {}
    for row, chat in won.items():
        try:
            if row in leaked:
                raise leaked[row]
            recordings[row] = recording(chat, env, instruction)
        except InputError as error:
            bad.add(error)
    bad.report(len(recordings))
    if data.lost:
        logger.info(f"Left out {data.lost} episodes of {path} that were not won.")
    if len(recordings) < 2:
        raise InputError(
            f"{path} has {readers.counted(len(recordings), 'won episode')} to learn from, and a "
            "recipe needs two. Give it more."
        )
    data.check_for_training()
    sources = {row: dataclasses.replace(won[row], messages=()) for row in recordings}
    theirs, ours = origin_of(next(iter(recordings.values())).observations[0]), origin_of(opening)
    if theirs and ours and theirs != ours:
        logger.warning(f"{path} looks like episodes of {theirs}, and the recipe plays {env.name}.")
    count = min(held_out, max(1, int(_MOST_HELD_OUT * len(recordings))))
    kept_back = {
        task: recordings.pop(task) for task in random.Random(0).sample(list(recordings), count)
    }
    logger.info(f"{len(recordings)} episodes of {path} teach, and {count} are held out.")
    make = functools.partial(Recorded, env, {"train": recordings, _HELD_OUT: kept_back})
    return DemonstrationSource(make, _HELD_OUT, data.fingerprint(), False, sources)


def _tested_splits(tested: Sequence[str], env: Environment) -> list[str]:
    """The splits that the run reports or tunes on, and the environment's own tests."""
    own = (*tested, env.splits[-1], *env.other_tests)
    held_out = (s for s in env.splits if s in own and not overlap.is_for_training(s))
    return [split for split in held_out if overlap.tasks_if_any(env, split)]


def leaks(
    chats: Mapping[Key, Conversation], env: Environment, tested: Sequence[str]
) -> dict[Key, InputError]:
    """The error of each row that is on a held-out task, the surest first.

    Rows that only may be are among them once another shows that the data has such tasks.
    """
    tasks = {row: overlap.row_task(chat) for row, chat in chats.items()}
    found = overlap.overlaps(set(tasks.values()), env, _tested_splits(tested, env))
    if all(leak.sign == "shared opening" for leak in found.values()):
        return {}
    return {
        row: InputError(
            f"{chats[row].source}: it {how} the task {leak.task}, which {env.name} holds out in "
            f"{leak.split}."
        )
        for sign, how in _SIGNS.items()
        for row, task in tasks.items()
        if (leak := found.get(task)) and leak.sign == sign
    }


def _start(env: Environment, split: str) -> tuple[str | None, str]:
    """The instruction, unless that differs among tasks, and one task's opening."""
    tasks, instructions = env.tasks(split), set()
    for task in (tasks[0], tasks[len(tasks) // 2], tasks[-1]):
        opening = env.reset(task)
        instructions.add(env.instruction())
    return (instructions.pop() if len(instructions) == 1 else None), opening
