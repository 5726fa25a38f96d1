"""What the tasks in 3D share."""

import abc

from jaxplan.core import turns
from jaxplan.envs.levels import Generated, number_of
from jaxplan.envs.physics.rendering import require_rendering
from jaxplan.envs.planner import Solvable


class Staged(Generated):
    """Tasks that MuJoCo draws, and whose `kinds` take turns."""

    kinds: tuple[str, ...]

    def task_type(self, task: str) -> str:
        return self.kinds[number_of(task) % len(self.kinds)]

    def fingerprint(self, split: str) -> str:
        if self.shows_images:
            require_rendering()
        return super().fingerprint(split)


class ControlTask(Staged, Solvable):
    """A game in 3D. A subclass never changes its state in place, so a shallow copy is a clone."""

    @abc.abstractmethod
    def spelled(self, action: str) -> str:
        """The one spelling of an action that is given in lower case."""

    def parse_action(self, text: str) -> str | None:
        words = turns.plain_action(text).strip(" .\"'").split()
        return self.spelled(" ".join(words)) if words else None
