"""Who teaches in a recipe: the environment's expert, or the trajectories at `expert.data`."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Iterable, Mapping

from ml_collections import ConfigDict

from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Environment, MakeEnvironment
from jaxplan.core.records import Conversation
from jaxplan.data import readers
from jaxplan.data.survey import name_key
from jaxplan.envs import origin_of
from jaxplan.envs.recorded import Recorded, recording

_HELD_OUT = "held_out"
_MOST_HELD_OUT = 0.1


@dataclasses.dataclass(frozen=True)
class Teaching:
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


def teaching(config: ConfigDict, make_env: MakeEnvironment, *, held_out: int) -> Teaching:
    """Of recorded trajectories, up to `held_out` and a tenth are kept back."""
    if not (path := config.expert.data):
        return Teaching(make_env, config.eval.splits[0], make_env().fingerprint("train"), True)
    env, bad = make_env(), readers.BadRows(skip=config.data.skip_bad_rows)
    instruction, opening = _start(env, config.eval.splits[0])
    chats = readers.read_examples(path, skip_bad_rows=config.data.skip_bad_rows)
    recordings, sources, lost = {}, {}, 0
    for number, chat in enumerate(chats, start=1):
        if not isinstance(chat, Conversation):
            raise InputError(f"{chat.source}: expert.data needs trajectories, and this is a pair.")
        if chat.success is False:
            lost += 1
            continue
        try:
            recordings[f"row {number}"] = recording(chat, env, instruction)
            sources[f"row {number}"] = dataclasses.replace(chat, messages=())
        except InputError as error:
            bad.add(error)
    bad.report(len(recordings))
    if lost:
        logger.info(f"Left out {lost} episodes of {path} that were not won.")
    if len(recordings) < 2:
        raise InputError(f"{path} has {len(recordings)} episodes that were won. Give it more.")
    theirs, ours = origin_of(next(iter(recordings.values())).observations[0]), origin_of(opening)
    if theirs and ours and theirs != ours:
        logger.warning(f"{path} looks like episodes of {theirs}, and the recipe plays {env.name}.")
    count = min(held_out, max(1, int(_MOST_HELD_OUT * len(recordings))))
    kept_back = {
        task: recordings.pop(task) for task in random.Random(0).sample(list(recordings), count)
    }
    logger.info(f"{len(recordings)} episodes of {path} teach, and {count} are held out.")
    make = functools.partial(Recorded, env, {"train": recordings, _HELD_OUT: kept_back})
    return Teaching(make, _HELD_OUT, readers.fingerprint(path), False, sources)


def _start(env: Environment, split: str) -> tuple[str | None, str]:
    """The instruction, unless that differs among tasks, and one task's opening."""
    tasks, instructions = env.tasks(split), set()
    with contextlib.closing(env):
        for task in (tasks[0], tasks[len(tasks) // 2], tasks[-1]):
            opening = env.reset(task)
            instructions.add(env.instruction())
    return (instructions.pop() if len(instructions) == 1 else None), opening
