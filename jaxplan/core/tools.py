"""Tools, calls and tasks for them, and how each is written for an agent."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from jaxplan.core import marks, replies, turns
from jaxplan.core.records import Episode

FINISH = "finish"
NAME = r"[\w.-]+"

_INSTRUCTION = f"""\
Do the task with the tools below. Each turn, reply with a line that starts with "Thought:" and \
then a line that starts with "Action:". An action is a tool's name and a JSON object of its \
arguments. The last one gives your answer:
Action: {FINISH} {{"answer": "..."}}"""
# Without it, a small model answers at once and never writes a call.
_EXAMPLE = f"""\
An example, with a tool that you don't have:
Task: Is it warm in Oslo?
Thought: I need the weather in Oslo.
Action: weather {{"city": "Oslo"}}
{turns.OBSERVATION} 3 C, rain
Thought: 3 C is cold, so I can answer.
Action: {FINISH} {{"answer": "no"}}
"""
_ENTRY = re.compile(rf"^(- ({NAME})\(.*\n)  .*$", re.MULTILINE)
_CALL_START = re.compile(
    rf"[`*]*({NAME})[`*]*\s*(?:[-#*> ]*+(?i:action input)\**[:\uff1a]\**|[(\[])?"
    r"\s*(?:`+(?:json)?\s*)?"
)
_SAID_BY_A_SIGNATURE = {"type", "properties", "required", "additionalProperties", "title"}


@dataclasses.dataclass(frozen=True)
class Tool:
    """A tool that an agent may call. `parameters` is a JSON schema, and `run` may be absent.

    `run` takes the arguments, and `reply_shape` helps an LLM to simulate the tool.
    """

    name: str
    description: str
    parameters: Mapping[str, Any] = dataclasses.field(hash=False)
    run: Callable[[dict[str, Any]], Any] | None = dataclasses.field(default=None, compare=False)
    reply_shape: Any = dataclasses.field(default=None, compare=False)

    def __str__(self) -> str:
        required, listed = self.parameters.get("required", ()), []
        for name, schema in self.parameters.get("properties", {}).items():
            listed.append(f"{one_line(name)}{'' if name in required else '?'}: {_type(schema)}")
        rest = {k: v for k, v in self.parameters.items() if k not in _SAID_BY_A_SIGNATURE}
        signature = f"{self.name}({', '.join(listed)}){f' {as_json(rest)}' if rest else ''}"
        return f"- {signature}\n  {one_line(self.description)}"


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{self.name} {json.dumps(self.arguments, ensure_ascii=False, sort_keys=True)}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Reads a call: `name {...}`, `name({...})`, ToolBench's `Action Input:`, or one object.

        Nothing is evaluated.
        """
        if call := replies.tool_call(text):
            return cls(call.name, dict(call.arguments))
        if not (start := _CALL_START.match(text := text.strip())):
            return None
        if not (rest := text[start.end() :]).strip(")]"):
            return cls(start[1])
        arguments = replies.json_object(rest)
        return None if arguments is None else cls(start[1], arguments)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scenario:
    """A task that needs the `gold` tools among those `offered`.

    With a `key`, its environment checks it by code. Agents and editors see only its text.
    """

    background: str = ""
    goal: str
    gold: tuple[str, ...]
    offered: tuple[str, ...]
    key: Any = dataclasses.field(default=None, hash=False)

    def __str__(self) -> str:
        return f"{self.background}\nTask: {self.goal}".lstrip()

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return dataclasses.replace(
            cls(**row), gold=tuple(row["gold"]), offered=tuple(row["offered"])
        )


@dataclasses.dataclass(frozen=True)
class Exchange:
    call: Call
    reply: str
    worked: bool

    def __str__(self) -> str:
        return f"{self.call} gave {self.reply}"


def exchanges(episode: Episode) -> Iterator[Exchange]:
    """Each call of a tool that the agent wrote, and what came of it."""
    replies = [*(step.observation for step in episode.steps[1:]), episode.last_observation]
    for step, reply in zip(episode.steps, replies, strict=False):
        if (call := Call.parse(step.action or "")) and call.name != FINISH:
            yield Exchange(call, reply, step.valid)


def answer_in(episode: Episode) -> str:
    call = Call.parse(episode.steps[-1].action or "") if episode.ending == "done" else None
    return str(call.arguments.get("answer")) if call and call.name == FINISH else "(none)"


def action_in(turn: str) -> str | None:
    """Finds a turn's call of a tool, and spells it in one way. Of several, it takes the first."""
    said = replies.parse_turn(turn).text
    # A call before a reflection has been taken back.
    reflections = (found.end() for kind, found in marks.marks(said) if kind == "aside")
    if blocks := replies.parse_turn(said[max(reflections, default=0) :]).tool_calls:
        return str(Call(blocks[0].name, dict(blocks[0].arguments)))
    if not (found := turns.labelled_action(turn)):
        return None
    call = Call.parse(found.body) or Call.parse(found.whole) or Call.parse(found.line)
    return str(call) if call else found.line or None


def instruction(tools: Iterable[Tool], *, example: bool = False) -> str:
    return "\n".join([_INSTRUCTION, *[_EXAMPLE] * example, "Tools:", *map(str, tools)])


def listed_in(instruction: str) -> list[str]:
    return [name for _, name in _ENTRY.findall(instruction)]


def redescribed(instruction: str, descriptions: Mapping[str, str], workflow: str) -> str:
    def entry(old: re.Match[str]) -> str:
        return f"{old[1]}  {one_line(descriptions[old[2]])}" if old[2] in descriptions else old[0]

    return _ENTRY.sub(entry, instruction) + (f"\nWorkflow: {workflow}" if workflow else "")


def excerpt(text: str, limit: int) -> str:
    """The start of a long text, marked as such."""
    start = text[:limit].encode(errors="replace").decode()
    return start if len(text) <= limit else f"{start} [cut: {limit:,} of {len(text):,} characters]"


def one_line(text: str) -> str:
    return " ".join(text.split())


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _type(schema: Any) -> str:
    if isinstance(schema, dict):
        schema = {key: value for key, value in schema.items() if key != "title"}
        if schema.keys() == {"type"} and isinstance(schema["type"], str):
            return schema["type"]
    return as_json(schema)


def cue_for(tool: str) -> str:
    """The key that matches a tool's notes with an expert's advice about that tool."""
    return f"you call {tool}"
