"""A user's own tools, with the user's tasks if there are any."""

from collections.abc import Mapping, Sequence

from jaxplan.core.errors import InputError, unknown
from jaxplan.core.rows import read_rows
from jaxplan.core.tools import Scenario, Tool
from jaxplan.envs.tools.env import ToolEnvironment


class OwnTools(ToolEnvironment):
    name, splits = "tools", ("test",)
    own_settings = ("source", "safe", "tasks", "replay")

    def catalogue(self) -> Mapping[str, Tool]:
        return self.toolbox.own_tools

    def tasks(self, split: str) -> Sequence[str]:
        if split not in self.splits:
            raise unknown("split", split, self.splits)
        return list(self._tasks())

    def own_task(self, task: str) -> Scenario:
        if task not in (tasks := self._tasks()):
            raise unknown("task", task, tasks)
        return tasks[task]

    def tool_groups(self, tasks: Sequence[str]) -> list[tuple[str, ...]]:
        names, size = list(self.catalogue()), self.toolbox.at_once
        return [tuple(names[start : start + size]) for start in range(0, len(names), size)]

    def origin(self, split: str) -> str:
        return f"tasks for {', '.join(self.toolbox.source)}; the scores are model-labelled"

    def _tasks(self) -> dict[str, Scenario]:
        if not self.toolbox.tasks:
            raise InputError('Give tools.tasks a file of tasks, with a {"goal": ...} on each line.')
        tasks, catalogue = {}, self.catalogue()
        for number, (where, row) in enumerate(read_rows(self.toolbox.tasks), start=1):
            goal, gold = row.get("goal"), row.get("tools", [])
            if not isinstance(goal, str) or not goal.strip() or not isinstance(gold, list):
                raise InputError(f'{where}: a task needs a "goal", and may list its "tools".')
            for name in map(str, gold):
                if name not in catalogue:
                    raise InputError(f"{where}: {unknown('tool', name, catalogue)}")
            needed = [group for group in self.tool_groups(()) if not gold or set(group) & set(gold)]
            offered = tuple(name for group in needed for name in group)
            tasks[f"task {number}"] = Scenario(goal=goal, gold=tuple(gold), offered=offered)
        return tasks
