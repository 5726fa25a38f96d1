"""An environment whose actions are calls of tools."""

import abc
import dataclasses
import hashlib
import random
from collections.abc import Mapping, Sequence

from jaxplan.core import tools
from jaxplan.core.errors import InputError, NoReplyError, ToolError, of_a_service, unknown
from jaxplan.core.protocols import Environment, MakeEnvironment
from jaxplan.core.records import Outcome
from jaxplan.core.tools import FINISH, Call, Exchange, Scenario, Tool
from jaxplan.core.waiting import wait_for
from jaxplan.envs.tools import judge
from jaxplan.envs.tools.schemas import misfit, object_schema
from jaxplan.envs.tools.toolbox import Toolbox

ERROR = "Error: "

_FINISH = Tool(FINISH, "", object_schema({"answer": {"type": ["string", "number"]}}))
_NOT_A_CALL = 'Write a tool\'s name and then a JSON object, as in tool {"name": "value"}.'


class ToolEnvironment(Environment):
    """Plays its own tasks, and the `scenarios` that were made up for it.

    A task that has no key is scored by an LLM. `judged` says that its own tasks are such.
    """

    max_steps, judged, has_templates, shows_example = 12, True, False, True
    always_offered: tuple[str, ...] = ()
    own_settings: tuple[str, ...] = ()  # Those of the toolbox's that mean something here.

    def __init__(self) -> None:
        self.toolbox = Toolbox()
        self.scenarios: Mapping[str, Scenario] = {}

    @abc.abstractmethod
    def catalogue(self) -> Mapping[str, Tool]:
        """Every tool, as it is described at first."""

    @abc.abstractmethod
    def own_task(self, task: str) -> Scenario: ...

    def has_tasks(self) -> bool:
        return True

    def tool_groups(self, tasks: Sequence[str]) -> list[tuple[str, ...]]:
        """Tools that are offered together, from which scenarios for these tasks can draw."""
        return list(dict.fromkeys(self.own_task(task).offered for task in tasks))

    def material(self, rng: random.Random) -> str:
        """Something that the tools hold, for a writer of scenarios to ask about."""
        return ""

    def templated(self, gold: Sequence[str], rng: random.Random) -> Scenario | None:
        """A scenario with a key, made up with no LLM, if the environment `has_templates`."""
        return None

    def check_toolbox(self) -> None:
        """Fails before any episode on a setting that is wrong, or a server that is not there."""
        for key in ("source", "safe", "tasks", "replay", "server"):
            if getattr(self.toolbox.config, key) and key not in self.own_settings:
                raise InputError(f"tools.{key} is not for the env {self.name}. Drop it.")
        for name in self.toolbox.recorded.keys() - self.catalogue().keys():
            raise InputError(
                f"{self.toolbox.config.replay}: {unknown('tool', name, self.catalogue())}"
            )

    def reset(self, task: str) -> str:
        self._invented = task in self.scenarios
        self.scenario = self.scenarios[task] if self._invented else self.own_task(task)
        catalogue, names = self.catalogue(), (*self.always_offered, *self.scenario.offered)
        self.offered = {name: catalogue[name] for name in names}
        self.exchanges: list[Exchange] = []
        self._ended: Outcome | None = None
        return str(self.scenario)

    def instruction(self) -> str:
        return tools.instruction(self.offered.values(), example=self.shows_example)

    def parse_action(self, text: str) -> str | None:
        return tools.action_in(text)

    def fingerprint(self, split: str) -> str:
        tasks = [self.own_task(task) for task in self.tasks(split)]
        return hashlib.sha256(repr(tasks).encode()).hexdigest()

    def step(self, action: str) -> Outcome:
        return wait_for(self.step_async(action))

    async def step_async(self, action: str) -> Outcome:
        if self._ended:
            return self._ended
        call, worked = Call.parse(action), True
        try:
            tool, call = self._checked(call)
            if tool is _FINISH:
                self._ended = await self.grade(str(call.arguments["answer"]))
                return self._ended
            reply = await self.reply(tool, call)
        except ToolError as error:
            reply, worked = f"{ERROR}{error}", False
        reply = tools.excerpt(reply, self.toolbox.config.max_characters)
        if call:
            self.exchanges.append(Exchange(call, reply, worked))
        return Outcome(reply, valid=worked)

    async def reply(self, tool: Tool, call: Call) -> str:
        return await self.toolbox.reply(tool, call)

    async def grade(self, answer: str) -> Outcome:
        """Has an LLM judge the answer. In a made-up scenario, using the gold tools earns half."""
        with of_a_service():
            model = self.toolbox.model()
            score = await judge.verdict(model, str(self.scenario), self.exchanges, answer)
        if score is None:
            raise NoReplyError("The judge gave no verdict. Check the model that judges.")
        gold = set(self.scenario.gold)
        used = {each.call.name for each in self.exchanges if each.worked}
        covered = len(gold & used) / len(gold) if gold else 1.0
        reward = (score + covered) / 2 if self._invented else score
        metrics = {"pass_rate": score, "gold_tools": covered}
        return Outcome("Finished.", reward, done=True, success=score == 1, metrics=metrics)

    def _checked(self, call: Call | None) -> tuple[Tool, Call]:
        if call is None:
            raise ToolError(_NOT_A_CALL)
        if (tool := {**self.offered, FINISH: _FINISH}.get(call.name)) is None:
            raise ToolError(str(unknown("tool", call.name, [*self.offered, FINISH])))
        if problem := misfit(tool, call.arguments):
            raise ToolError(f"The arguments don't fit {call.name}: {problem}.")
        return tool, call


@dataclasses.dataclass(frozen=True)
class Equipped:
    """Makes environments that share a toolbox and scenarios."""

    make_env: MakeEnvironment
    toolbox: Toolbox
    scenarios: Mapping[str, Scenario] = dataclasses.field(default_factory=dict, hash=False)

    def __call__(self) -> ToolEnvironment:
        env = self.make_env()
        assert isinstance(env, ToolEnvironment)
        env.toolbox, env.scenarios = self.toolbox, self.scenarios
        return env
