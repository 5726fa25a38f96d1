"""Answers calls. Only a tool that is marked safe is run: the others are replayed or simulated."""

import atexit
import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from jaxplan.core import usage
from jaxplan.core.asking import ask
from jaxplan.core.config import MayChange, Section
from jaxplan.core.errors import (
    InputError,
    ServiceError,
    ToolError,
    of_a_service,
    require_known,
    unknown,
)
from jaxplan.core.protocols import LanguageModel
from jaxplan.core.rows import read_rows
from jaxplan.core.tools import Call, Scenario, Tool, as_json, as_text, excerpt
from jaxplan.core.waiting import within

# The prompt is model-written.
_SIMULATE = """\
You stand in for this tool:
{tool}
{examples}
It has been called as: {call}

Reply with a short, realistic result of that call, and nothing else."""
_EXAMPLES, _EXAMPLE_CHARACTERS, _REPLY_TOKENS = 3, 600, 256


class ToolsConfig(Section):
    source: tuple[str, ...] = ()
    """Where your tools are: Python files or modules, files of schemas, or MCP servers."""
    safe: tuple[str, ...] = ()
    """The tools that may really be called. Calls of the others are replayed or simulated."""
    tasks: str | None = None
    """Your own test: JSON Lines with a `goal`, and the `tools` that it needs if you know them."""
    replay: str | None = None
    """JSON Lines with `tool`, `arguments` and `result`. An equal unsafe call gets that result."""
    simulate: bool = True
    """Has an LLM answer any other call of an unsafe tool. If false, such a call is an error."""
    server: str | None = None
    """The URL of StableToolBench's server, which ends in `/virtual`. It needs `tools.safe`."""
    key_variable: MayChange[str] = "TOOLBENCH_KEY"
    """The environment variable that holds that server's key."""
    timeout: MayChange[PositiveFloat] = 30.0
    """The seconds that a call may take. A Python function that hangs goes on in a thread."""
    max_characters: PositiveInt = 1024
    """A longer result is cut, with a mark that gives its length."""
    at_once: PositiveInt = 20
    """More tools than this are offered in groups, in their order."""
    reference: str | None = None
    """A file of episodes that the win rate is against. In a recipe it is `base`'s by default."""


@dataclasses.dataclass
class Toolbox:
    """The tools, tasks and recorded calls that all episodes of a run share.

    `open_model` gives the LLM that judges and simulates. `stack` closes the servers it started.
    """

    config: ToolsConfig = dataclasses.field(default_factory=ToolsConfig)
    open_model: Callable[[], LanguageModel] | None = dataclasses.field(default=None, compare=False)
    stack: ExitStack = dataclasses.field(default_factory=ExitStack, compare=False)

    @functools.cached_property
    def own_tools(self) -> dict[str, Tool]:
        from jaxplan.envs.tools.sources import load_tools

        if not self.config.source:
            raise InputError("Say where your tools are, as in --config.tools.source=my_tools.py.")
        atexit.register(self.stack.close)
        tools = {
            t.name: t
            for t in load_tools(self.config.source, timeout=self.config.timeout, stack=self.stack)
        }
        for name in self.config.safe:
            require_known("tool in tools.safe", name, tools)
            if not tools[name].run:
                raise InputError(
                    f"{name} is only a schema, and can't run. Drop it from tools.safe."
                )
        # With no way to run it, nothing further on can call an unsafe tool by mistake.
        return {
            name: tool if name in self.config.safe else dataclasses.replace(tool, run=None)
            for name, tool in tools.items()
        }

    @functools.cached_property
    def own_groups(self) -> list[tuple[str, ...]]:
        names, size = list(self.own_tools), self.config.at_once
        return [tuple(names[start : start + size]) for start in range(0, len(names), size)]

    @functools.cached_property
    def own_tasks(self) -> dict[str, Scenario]:
        if not self.config.tasks:
            raise InputError('Give tools.tasks a file of tasks, with a {"goal": ...} on each line.')
        tasks, catalogue = {}, self.own_tools
        for number, (where, row) in enumerate(read_rows(self.config.tasks), start=1):
            goal, gold = row.get("goal"), row.get("tools", [])
            if not isinstance(goal, str) or not goal.strip() or not isinstance(gold, list):
                raise InputError(f'{where}: a task needs a "goal", and may list its "tools".')
            for name in map(str, gold):
                if name not in catalogue:
                    raise InputError(f"{where}: {unknown('tool', name, catalogue)}")
            needed = [group for group in self.own_groups if not gold or set(group) & set(gold)]
            offered = tuple(name for group in needed for name in group)
            tasks[f"task {number}"] = Scenario(goal=goal, gold=tuple(gold), offered=offered)
        return tasks

    @functools.cached_property
    def recorded(self) -> Mapping[str, Mapping[str, str]]:
        """By tool, the result of each call in `replay`."""
        results: dict[str, dict[str, str]] = {}
        for where, row in read_rows(self.config.replay) if self.config.replay else ():
            match row:
                case {"tool": str(name), "arguments": dict(arguments), "result": result}:
                    results.setdefault(name, {})[str(Call(name, arguments))] = as_text(result)
                case _:
                    raise InputError(f'{where}: a call needs "tool", "arguments" and "result".')
        return results

    def model(self) -> LanguageModel:
        if not self.open_model:
            raise ServiceError(
                "These tools need an LLM to simulate or judge them. Use `jaxplan eval` or a recipe."
            )
        return self.open_model()

    async def reply(self, tool: Tool, call: Call) -> str:
        """Runs, replays or simulates a call. A `ToolError` has what the agent should be told."""
        if tool.run:
            usage.add(real_calls=1)
            return await self._run(tool.run, call)
        if (known := self.recorded.get(tool.name, {}).get(str(call))) is not None:
            usage.add(replayed_calls=1)
            return known
        if self.config.simulate and (made_up := await self._simulated(tool, call)):
            usage.add(simulated_calls=1)
            return made_up
        usage.add(unanswered_calls=1)
        raise ToolError(f"{tool.name} is not run here, and there is no result for this call.")

    async def _run(self, run: Callable[[dict[str, Any]], Any], call: Call) -> str:
        try:
            return await within(
                self.config.timeout, lambda: as_text(run(copy.deepcopy(call.arguments)))
            )
        except (ToolError, ServiceError):
            raise
        except TimeoutError as error:
            usage.add(timed_out_calls=1)
            waited = f"{call.name} gave no result in {self.config.timeout:g} seconds."
            raise ToolError(f"TimeoutError: {error}" if error.args else waited) from None
        except Exception as error:
            raise ToolError(f"{type(error).__name__}: {error}") from None

    async def _simulated(self, tool: Tool, call: Call) -> str | None:
        recorded = list(self.recorded.get(tool.name, {}).items())[:_EXAMPLES]
        shown = [f"{earlier} gave {result}" for earlier, result in recorded]
        shown += [f"Its results look like {as_json(tool.reply_shape)}"] if tool.reply_shape else []
        examples = "".join(f"{excerpt(line, _EXAMPLE_CHARACTERS)}\n" for line in shown)
        with of_a_service():
            return await ask(
                self.model(),
                _SIMULATE.format(tool=tool, examples=examples, call=call),
                lambda reply: reply.strip() or None,
                about=f"a call of {tool.name}",
                max_tokens=_REPLY_TOKENS,
                in_episode=True,
            )
