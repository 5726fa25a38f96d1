"""SynWorld and what it is compared with, each as a setting of the same search."""

import dataclasses
import functools
import re

from jaxplan import InputError
from jaxplan.core.errors import unknown
from jaxplan.methods.synworld.config import SynWorldSection
from jaxplan.methods.synworld.tree import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """A run plays with the manual that the search `search` finds on the first `scenarios`.

    With no `iterations`, nothing is searched: that is EasyTool.
    """

    name: str
    search: str
    iterations: int
    scenarios: int | None = None
    each_tool_alone: bool = False
    chain: bool = False
    memory: bool = True
    descriptions: bool = True
    workflow: bool = True

    def result(self, tree: Tree) -> int:
        """A chain has no way to go back, so its result is its last node."""
        return len(tree.nodes) - 1 if self.chain else tree.best(self.iterations)


def planned_runs(config: SynWorldSection) -> list[Run]:
    names = dict.fromkeys(["synworld", *(name for name in config.compare if name != "none")])
    return [_planned(name, config) for name in names]


def _planned(name: str, config: SynWorldSection) -> Run:
    run = functools.partial(Run, name=name, search=name, iterations=config.iterations)
    if sweep := re.fullmatch(r"(scenarios|iterations)_(\d{1,6})", name):
        key, count = sweep[1], int(sweep[2])
        if not 0 < count < (whole := getattr(config, key)):
            raise InputError(f"synworld.compare has {name}: give 1 to {whole - 1} {key}.")
        if key == "scenarios":
            return run(scenarios=count)
        return run(search="synworld", iterations=count)
    runs = {
        "synworld": run(),
        "self_refine": run(chain=True, memory=False),
        "easytool": run(iterations=0),
        "draft": run(
            chain=True, workflow=False, each_tool_alone=True, iterations=config.draft_rounds
        ),
        "descriptions_only": run(workflow=False),
        "workflow_only": run(descriptions=False),
    }
    known = [*runs, "scenarios_N", "iterations_N", "none"]
    if name not in runs:
        raise unknown("run in synworld.compare", name, known)
    return runs[name]
