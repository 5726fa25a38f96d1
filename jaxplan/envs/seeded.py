"""What the adapters of other libraries' environments share: a task is a seed."""

import abc
from collections.abc import Sequence

from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import Environment

_SEEDS = {"train": range(1000), "test": range(1_000_000, 1_000_100)}
INSTRUCTION = """\
You have a task to finish. Each turn, you are told what you observe. Reply with a line that starts \
with "Thought:" and then a line that starts with "Action:"."""


class SeededEnvironment(Environment):
    splits = tuple(_SEEDS)

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, _SEEDS)
        return [str(seed) for seed in _SEEDS[split]]

    def reset(self, task: str) -> str:
        if not task.isdecimal():
            raise InputError(f"A task of {self.name} is a seed, such as 7, and not {task!r}.")
        return self.start(int(task))

    @abc.abstractmethod
    def start(self, seed: int) -> str:
        """Starts an episode, and returns its opening observation."""
