"""A user's own tools, with the user's tasks if there are any."""

from collections.abc import Mapping, Sequence

from jaxplan.core.errors import require_known
from jaxplan.core.tools import Scenario, Tool
from jaxplan.envs.tools.env import ToolEnvironment


class OwnTools(ToolEnvironment):
    name, splits = "tools", ("test",)
    own_settings = ("source", "safe", "tasks", "replay")

    def catalogue(self) -> Mapping[str, Tool]:
        return self.toolbox.own_tools

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return list(self.toolbox.own_tasks)

    def own_task(self, task: str) -> Scenario:
        require_known("task", task, self.toolbox.own_tasks)
        return self.toolbox.own_tasks[task]

    def has_tasks(self) -> bool:
        return bool(self.toolbox.config.tasks)

    def tool_groups(self, tasks: Sequence[str]) -> list[tuple[str, ...]]:
        return self.toolbox.own_groups

    def origin(self, split: str) -> str:
        return f"tasks for {', '.join(self.toolbox.config.source)}; the scores are model-labelled"
