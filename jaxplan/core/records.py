"""The plain records that pass between environments, agents and trainers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from jaxplan.core import images
from jaxplan.core.errors import InputError
from jaxplan.core.help import Help, WorldModelCall, WorldModelTurn, rule_in

Role = Literal["system", "user", "assistant", "tool"]
Situation = Literal["fast", "slow", "knowledgeable"]
Ending = Literal["done", "step_limit", "context_limit", "error"]
SITUATIONS: tuple[Situation, ...] = ("fast", "slow", "knowledgeable")
# The situation of a step that used this kind of help. The first that applies counts.
SITUATION_OF: dict[str, Situation] = {"knowledge": "knowledgeable", "reflection": "slow"}


# A tool's schema, as OpenAI and `transformers` take it: {"type": "function", "function": {...}}.
ToolSchema = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class ToolCall:
    """An assistant's call of a tool. Its result names the same `id`, if the log has ids."""

    name: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    id: str = ""

    def to_json(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": dict(self.arguments)}
        return _given(id=self.id) | {"type": "function", "function": function}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return cls(row["function"]["name"], row["function"]["arguments"], row.get("id", ""))


@dataclasses.dataclass(frozen=True)
class Message:
    """One turn of a chat. `unscored` lists character ranges that training reads but doesn't learn.

    A range over the whole content covers the whole turn: its `reasoning`, its `tool_calls` and the
    token that ends it. A tool's result has the role "tool", and may give the `tool_call_id` that it
    answers and the tool's `name`.
    """

    role: Role
    content: str
    unscored: tuple[tuple[int, int], ...] = ()
    _: dataclasses.KW_ONLY
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    name: str = ""

    @property
    def is_learned(self) -> bool:
        """Whether training scores any of this turn."""
        return self.role == "assistant" and (0, len(self.content)) not in self.unscored

    def unlearned(self) -> Self:
        """The same turn, to be read and not learned."""
        if self.role != "assistant":
            return self
        return dataclasses.replace(self, unscored=((0, len(self.content)),))

    def to_json(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content} | _given(
            reasoning_content=self.reasoning,
            tool_calls=[call.to_json() for call in self.tool_calls],
            tool_call_id=self.tool_call_id,
            name=self.name,
            unscored=list(map(list, self.unscored)),
        )

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return cls(
            row["role"],
            row["content"],
            tuple((start, end) for start, end in row.get("unscored") or ()),
            reasoning=row.get("reasoning_content", ""),
            tool_calls=tuple(map(ToolCall.from_json, row.get("tool_calls", ()))),
            tool_call_id=row.get("tool_call_id", ""),
            name=row.get("name", ""),
        )


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


History = Sequence[Message]


@dataclasses.dataclass(frozen=True)
class Conversation:
    """An SFT example. `source` says where it came from, for error messages.

    `task` and `success` are those of the episode, if its file gave them.
    """

    messages: tuple[Message, ...]
    source: str = dataclasses.field(default="a conversation", compare=False)
    task: str | None = dataclasses.field(default=None, compare=False)
    success: bool | None = dataclasses.field(default=None, compare=False)
    tools: tuple[ToolSchema, ...] = dataclasses.field(default=(), hash=False)

    def to_json(self) -> dict[str, Any]:
        messages = [message.to_json() for message in self.messages]
        return {"messages": messages} | _given(tools=list(self.tools))


@dataclasses.dataclass(frozen=True)
class Pair:
    """A preference example: two ways to go on from one prompt."""

    prompt: tuple[Message, ...]
    chosen: tuple[Message, ...]
    rejected: tuple[Message, ...]
    source: str = dataclasses.field(default="a pair", compare=False)
    task: str | None = dataclasses.field(default=None, compare=False)
    tools: tuple[ToolSchema, ...] = dataclasses.field(default=(), hash=False)

    @property
    def messages(self) -> tuple[Message, ...]:
        return self.prompt + self.chosen + self.rejected

    def to_json(self) -> dict[str, Any]:
        return {
            part: [message.to_json() for message in getattr(self, part)]
            for part in ("prompt", "chosen", "rejected")
        } | _given(tools=list(self.tools))


@dataclasses.dataclass(frozen=True)
class Outcome:
    """An environment's answer to an action. `reward` is the episode's, were it to end here.

    `metrics` are further figures of the same kind, such as the reward's parts.
    """

    observation: str
    reward: float = 0.0
    done: bool = False
    success: bool = False
    valid: bool = True
    metrics: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)


@dataclasses.dataclass(frozen=True)
class Advice:
    """What an expert would do now, and why.

    `cue` and `remedy` give the reason with no particular object or place in it, so that
    "When <cue>, <remedy>." reads as a rule. `alternatives` are as good as `action`.

    `query` is what to look up in a knowledge base for this move. It is None if no lookup may come
    before the move, as when the expert is following a belief that a lookup would correct.
    """

    thought: str
    action: str
    cue: str
    remedy: str
    alternatives: tuple[str, ...] = ()
    query: str | None = ""

    def accepts(self, action: str | None) -> bool:
        return action == self.action or action in self.alternatives


@dataclasses.dataclass(frozen=True)
class Slip:
    """A mistaken turn. It is `correctable` if a second thought could tell its action is wrong."""

    turn: str
    correctable: bool = True


@dataclasses.dataclass(frozen=True)
class Turn:
    """What an agent said, and the `help` that it had in saying it."""

    text: str
    help: Sequence[Help] = ()

    def __post_init__(self) -> None:
        is_list = isinstance(self.help, list | tuple)
        if not (is_list and all(isinstance(request, Help) for request in self.help)):
            raise InputError(f"A turn's help must be a list of jaxplan.Help, not {self.help!r}.")
        vars(self).update(help=tuple(self.help))


@dataclasses.dataclass(frozen=True)
class Step:
    """What the agent saw, the help that it had, and what it said. `action` is None if it gave none.

    `consultations` are the turns before `text` that called a world model. Those calls are in `help`
    too, before the agent's own requests, and `situation` and `rule` follow from `help`.
    `reasoning` is the thinking block that came before `text`, and `tool_calls` are those in it.
    """

    observation: str
    text: str
    action: str | None
    _: dataclasses.KW_ONLY
    valid: bool = True
    help: Sequence[Help] = ()
    consultations: tuple[WorldModelTurn, ...] = ()
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # These are fields, and not properties, so that a table of `vars(step)` has them.
    situation: Situation = dataclasses.field(init=False)
    rule: str | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        vars(self).update(help=(*self.simulations, *self.own_help))
        situation = next((s for kind, s in SITUATION_OF.items() if self.requests(kind)), "fast")
        vars(self).update(situation=situation, rule=rule_in(self.help))

    @property
    def simulations(self) -> list[WorldModelCall]:
        return [call for each in self.consultations for call in each.calls]

    @property
    def own_help(self) -> list[Help]:
        """The requests that the agent reported, as against those that a world model answered."""
        return [request for request in self.help if not isinstance(request, WorldModelCall)]

    def requests(self, kind: str) -> list[Help]:
        """The help of one kind that this step used."""
        return [request for request in self.help if request.kind == kind and request.used]

    def to_json(self) -> dict[str, Any]:
        """A world model's calls, which may hold images, are stored only in `consultations`."""
        return vars(self) | {
            "help": list(map(dataclasses.asdict, self.own_help)),
            "consultations": [each.to_json() for each in self.consultations],
            "tool_calls": list(map(dataclasses.asdict, self.tool_calls)),
        }

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        own = {key: value for key, value in row.items() if key not in ("situation", "rule")}
        own["help"] = [Help(**each) for each in row["help"]] if "help" in row else _help_in_v1(row)
        own["consultations"] = tuple(map(WorldModelTurn.from_json, row.get("consultations", ())))
        own["tool_calls"] = tuple(ToolCall(**call) for call in row.get("tool_calls", ()))
        return cls(**own)

    def __str__(self) -> str:
        asked = (f"{each.text}\n{each.reply}" for each in self.consultations)
        thinking = [f"(Thinking: {self.reasoning})"] if self.reasoning else []
        return "\n".join([self.observation, *asked, *thinking, self.text])


def _help_in_v1(step: dict[str, Any]) -> list[Help]:
    """Format version 1 stored only a step's situation and its rule."""
    rule = step.get("rule")
    for kind, situation in SITUATION_OF.items():
        if step.get("situation") == situation:
            return [Help(kind, answer=rule)]
    return [] if rule is None else [Help("knowledge", answer=rule, used=False)]


@dataclasses.dataclass(frozen=True)
class Episode:
    """The best attempt at a task. `counts` has what all attempts used, such as tokens."""

    env: str
    split: str
    task: str
    task_type: str
    reward: float
    success: bool
    steps: tuple[Step, ...]
    ending: Ending
    last_observation: str = ""
    error: str | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)
    instruction: str = ""
    counts: dict[str, int] = dataclasses.field(default_factory=dict, hash=False)
    attempt: int = 1
    other_attempts: tuple["Episode", ...] = ()

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "steps": [step.to_json() for step in self.steps],
            "other_attempts": [attempt.to_json() for attempt in self.other_attempts],
        }

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return dataclasses.replace(
            cls(**row),
            steps=tuple(map(Step.from_json, row["steps"])),
            other_attempts=tuple(map(cls.from_json, row.get("other_attempts", ()))),
        )

    def __str__(self) -> str:
        lines = [f"{step}\n" for step in self.steps]
        verdict = f"{'Won' if self.success else 'Lost'} in {len(self.steps)} steps ({self.ending})."
        return images.without("\n".join([*lines, self.last_observation, verdict]))
