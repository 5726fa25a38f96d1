"""What a recipe's stages will compute and ask for, from the sizes of its environment's episodes."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Self

from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.protocols import MakeEnvironment
from jaxplan.core.records import History
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.limits import Limits
from jaxplan.rollout.tasks import some_tasks

# The shares of their episodes that agents are taken to win. A lost one lasts to the step limit.
TRAINED, PROMPTED = 0.75, 0.25
_SAMPLE = 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class Work:
    """Tokens, with each shared one counted once. `context` is what a written one attends to."""

    trained: float = 0
    read: float = 0
    written: float = 0
    teacher_calls: float = 0
    context: float = 0
    batch_size: int = 0

    def __add__(self, other: "Work") -> "Work":
        written = self.written + other.written
        return Work(
            trained=self.trained + other.trained,
            read=self.read + other.read,
            written=written,
            teacher_calls=self.teacher_calls + other.teacher_calls,
            context=(self.context * self.written + other.context * other.written) / (written or 1),
            batch_size=max(self.batch_size, other.batch_size),
        )


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The tasks in each split, and the means over the expert's episodes, of which the last three
    are in tokens. `opening` has the instruction and the task."""

    tasks: dict[str, int]
    task_types: int
    max_steps: int
    steps: float
    opening: float
    turn: float
    observation: float

    @classmethod
    def measured(
        cls, teach: MakeEnvironment, tasks: dict[str, int], chat: ChatFormat, limits: Limits
    ) -> Self:
        """From the expert's episodes on a sample of the training tasks."""
        env = teach()
        sample = some_tasks(env, "train", _SAMPLE)
        won = demonstrate(teach, list(map(DemonstrationSpec, sample)), limits).values()
        episodes: Sequence[History] = [each.messages for each in won]
        steps = statistics.fmean(len(turns.actions_in(each)) for each in episodes)
        opening = statistics.fmean(len(chat.prompt(e[: turns.task_start(e) + 1])) for e in episodes)
        whole = statistics.fmean(len(chat.prompt(each)) for each in episodes)
        said = (m for e in episodes for m in turns.after_instruction(e) if m.role == "assistant")
        turn = 1 + statistics.fmean(len(chat.encode(message.content)) for message in said)
        return cls(
            tasks=tasks,
            task_types=len(set(map(env.task_type, sample))),
            max_steps=env.max_steps,
            steps=steps,
            opening=opening,
            turn=turn,
            observation=(whole - opening - steps * turn) / max(steps - 1, 1),
        )

    def episode(self, steps: float | None = None) -> float:
        """The tokens of an episode, by default the expert's."""
        steps = steps or self.steps
        return self.opening + steps * self.turn + (steps - 1) * self.observation

    def steps_played(self, wins: float, max_steps: int | None) -> float:
        most = max_steps or self.max_steps
        return wins * min(self.steps, most) + (1 - wins) * most

    def playing(self, episodes: float, steps: float, examples: int = 0) -> Work:
        """Worked examples lengthen the context, and the cache reads them only once."""
        written = steps * self.turn
        return Work(
            read=episodes * (self.episode(steps) - written),
            written=episodes * written,
            context=examples * self.episode() + (self.opening + self.episode(steps)) / 2,
        )


# For a plan that is made without the data. `python -m benchmarks.workloads` measures them.
# WebShop's episodes are from the small shop.
TYPICAL = {
    "alfworld": Sizes(
        {"train": 3554, "valid_seen": 140, "valid_unseen": 134}, 6, 40, 7.9, 376, 40, 40
    ),
    "webshop": Sizes({"train": 1824, "test": 200}, 2, 10, 5.6, 209, 41, 434),
    "scienceworld": Sizes({"train": 1483, "dev": 194, "test": 211}, 15, 40, 13.9, 275, 19, 46),
}
