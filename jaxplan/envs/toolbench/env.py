"""ToolBench as an Environment. A task is GROUP/QUERY_ID, and `test` has all the groups."""

import collections
import dataclasses
import functools
import pathlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxplan.core.errors import InputError, if_malformed, require_known, unknown
from jaxplan.core.file_cache import file_cache
from jaxplan.core.rows import read_rows
from jaxplan.core.tools import Call, Scenario, Tool
from jaxplan.envs.downloads import default_folder, install_files, not_fetched
from jaxplan.envs.toolbench.server import VirtualServer
from jaxplan.envs.tools.apis import Api, api_tool
from jaxplan.envs.tools.env import ToolEnvironment

_GROUPS = (
    *("G1_instruction", "G1_category", "G1_tool"),
    *("G2_instruction", "G2_category", "G3_instruction"),
)
_ALL = "all"
FILES = {group: f"solvable_queries/test_instruction/{group}.json" for group in _GROUPS}
_REPOSITORY = (
    "https://raw.githubusercontent.com/THUNLP-MT/StableToolBench"
    "/aa4ed9f4737ad98bd706663f01d63623c3427812"
)


class _Benchmark(NamedTuple):
    queries: dict[str, Scenario]
    tools: dict[str, Tool]
    apis: dict[str, Api]


class ToolBench(ToolEnvironment):
    name, other_tests = "toolbench", _GROUPS
    own_settings = ("safe", "replay", "server")

    def __init__(self, data_dir: str | None = None) -> None:
        super().__init__()
        folder = default_folder("toolbench", data_dir)
        paths = {group: folder / name for group, name in FILES.items() if (folder / name).is_file()}
        if not paths:
            raise not_fetched("toolbench", f"{folder} has no solvable_queries")
        self.splits = (*paths, "test")
        self._benchmark = _read(*paths.values())

    def catalogue(self) -> Mapping[str, Tool]:
        return self._benchmark.tools

    def tasks(self, split: str) -> Sequence[str]:
        require_known("split", split, self.splits)
        return [task for task in self._benchmark.queries if split in ("test", self.task_type(task))]

    def own_task(self, task: str) -> Scenario:
        require_known("task", task, self._benchmark.queries)
        return self._benchmark.queries[task]

    def task_type(self, task: str) -> str:
        return task.partition("/")[0]

    def origin(self, split: str) -> str:
        apis = "its virtual server" if self.toolbox.config.server else "replayed or simulated APIs"
        return f"StableToolBench's queries, on {apis}; the reward is the pass rate, model-labelled"

    def check_toolbox(self) -> None:
        super().check_toolbox()
        config = self.toolbox.config
        for name in set(config.safe) - {_ALL} - self.catalogue().keys():
            raise unknown("tool in tools.safe", name, self.catalogue())
        if bool(config.safe) != bool(config.server):
            raise InputError(
                "tools.server may pass a call on to the real API, so it gets only those in "
                f"tools.safe. Set both or neither. tools.safe={_ALL} allows every API."
            )
        if config.server:
            VirtualServer(config).check()

    async def reply(self, tool: Tool, call: Call) -> str:
        config = self.toolbox.config
        if config.server and {_ALL, tool.name} & set(config.safe):
            run = functools.partial(VirtualServer(config).call, self._benchmark.apis[tool.name])
            tool = dataclasses.replace(tool, run=run)
        return await super().reply(tool, call)


@file_cache(maxsize=2)
def _read(*paths: pathlib.Path) -> _Benchmark:
    rows, tools = {}, dict[Api, Tool]()
    for path in paths:
        for where, row in read_rows(path):
            with if_malformed(f"{where} is not a query of StableToolBench's", "Fetch it again."):
                own = {
                    Api.named(e["category_name"], e["tool_name"], e["api_name"]): api_tool("", e)
                    for e in row["api_list"]
                }
                relevant = {Api.named("", tool, api) for tool, api in row["relevant APIs"]}
                rows[f"{path.stem}/{row['query_id']}"] = row["query"].strip(), list(own), relevant
            tools |= own
    holders = collections.Counter(api.name() for api in tools)
    names = {api: api.name(shared=holders[api.name()] > 1) for api in tools}
    queries = {
        task: Scenario(
            goal=query,
            gold=tuple(names[api] for api in apis if Api("", api.tool, api.api) in relevant),
            offered=tuple(names[api] for api in apis),
        )
        for task, (query, apis, relevant) in rows.items()
    }
    named = {name: dataclasses.replace(tools[api], name=name) for api, name in names.items()}
    return _Benchmark(queries, named, {name: api for api, name in names.items()})


def download(data_dir: str | None, *, mirror: str | None) -> str:
    urls = {name: f"{_REPOSITORY}/{name}" for name in FILES.values()}
    return install_files(urls, default_folder("toolbench", data_dir), mirror)
