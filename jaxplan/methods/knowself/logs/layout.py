"""How the logs were laid out, so that the trained agent meets every chat in the same way."""

import collections
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Self

from etils import epath

from jaxplan import History, Message
from jaxplan.core import files, markup, replies, tools, turns
from jaxplan.core.records import Conversation, ToolCall, ToolSchema
from jaxplan.core.responses import tool_names
from jaxplan.knowledge.similarity import words
from jaxplan.methods.knowself.rules import Rule

LAYOUT_FILE = "layout.json"

ParseAction = Callable[[str], str | None]

_ACTION = "\nAction: "
_WORDS_OF_A_RULE = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """`tools` are the logs' commonest, which they showed the model only if `shows_tools`.

    `dropped` has the lines of a system turn that were the handbook. `opens_with_ok` says that an
    instruction was a user's turn, and `labels_observations` that each began with "Observation:".
    """

    tools: Sequence[ToolSchema] = ()
    shows_tools: bool = True
    dropped: Sequence[str] = ()
    opens_with_ok: bool = False
    labels_observations: bool = False

    @classmethod
    def of(cls, logs: Sequence[Conversation], handbook: Sequence[Rule]) -> Self:
        listed = collections.Counter(json.dumps(log.tools) for log in logs if log.tools)
        called = {call.name for log in logs for m in log.messages for call in m.tool_calls}
        named = [{"type": "function", "function": {"name": name}} for name in sorted(called)]
        later = [m for log in logs for m in turns.after_instruction(log.messages)[1:]]
        seen = [m.content.startswith(turns.OBSERVATION) for m in later if m.role != "assistant"]
        told = {m.content for log in logs for m in log.messages if m.role == "system"}
        return cls(
            tools=json.loads(listed.most_common(1)[0][0]) if listed else named,
            shows_tools=bool(listed),
            dropped=_lines_from(handbook, told),
            opens_with_ok=_mostly([is_an_episode(log.messages) for log in logs]),
            labels_observations=_mostly(seen),
        )

    @classmethod
    def load(cls, folder: epath.Path) -> Self:
        return cls(**files.read_json(folder / LAYOUT_FILE, tools=list, dropped=list))

    def save(self, folder: epath.Path) -> None:
        files.write_json(folder / LAYOUT_FILE, dataclasses.asdict(self))

    def also_without(self, handbook: Sequence[Rule]) -> Self:
        """A client whose prompt had the old handbook may now send this one."""
        bodies = (rule.text.removeprefix(f"{rule.title}: ") for rule in handbook if self.dropped)
        lines = (line for body in bodies for line in body.splitlines() if _key(line))
        return dataclasses.replace(self, dropped=[*self.dropped, *lines])

    def without_handbook(self, chat: Conversation) -> Conversation:
        dropped, messages = self._dropped_keys, []
        for message in chat.messages:
            lines = message.content.splitlines() if message.role == "system" else []
            if len(kept := [line for line in lines if _key(line) not in dropped]) == len(lines):
                messages.append(message)
            elif text := re.sub(r"\n\s*\n", "\n\n", "\n".join(kept)).strip():
                messages.append(Message("system", text))
        return dataclasses.replace(chat, messages=tuple(messages))

    @functools.cached_property
    def _dropped_keys(self) -> set[str]:
        return set(map(_key, self.dropped))

    def chat_of(self, history: History) -> Conversation:
        """An episode's history as a log would have had it. Any other chat stays as it is."""
        if not is_an_episode(history):
            return Conversation(tuple(history), tools=tuple(self.tools))
        instruction, task, *rest = (history[0], *turns.after_instruction(history))
        told = [Message("system", instruction.content)] * bool(instruction.content)
        messages = [*(history[:2] if self.opens_with_ok else told), task]
        for message in rest:
            if message.role == "assistant":
                messages.append(_as_logged(message))
                continue
            text = message.content
            text = text if self.labels_observations else text.removeprefix(f"{turns.OBSERVATION} ")
            messages.append(Message("tool" if messages[-1].tool_calls else "user", text))
        return Conversation(tuple(messages), tools=tuple(self.tools))

    def text_for(self, turn: Message, instruction: str, parse_action: ParseAction) -> str:
        """A turn as an environment takes it, which may need an "Action:" after a call or an answer.

        A call of `sql` with one argument becomes `sql ARGUMENT`. An answer in plain words follows
        the verb that the instruction offers beside the tools.
        """
        text = markup.with_calls(turn.content, turn.tool_calls)
        if parse_action(text) is not None or not text:
            return text
        if turn.tool_calls:
            name, given = turn.tool_calls[0].name, dict(turn.tool_calls[0].arguments)
            only = [tools.as_text(value) for value in given.values()]
            action = " ".join([name, *only]) if len(only) < 2 else str(tools.Call(name, given))
            return _with_action(text, action)
        if not self.tools:  # The logs' agent wrote its own actions, and this turn has none.
            return text
        finish = ToolCall(tools.FINISH, {"answer": text})
        if finishing := parse_action(markup.with_calls("", [finish])):
            return _with_action(text, finishing)
        names = tool_names(self.tools)
        verbs = [
            verb for verb in re.findall(r"Action: ([a-z]\w*)", instruction) if verb not in names
        ]
        return _with_action(text, " ".join([*verbs[-1:], text]))


def _with_action(text: str, action: str) -> str:
    return text + _ACTION + turns.plain_turn("", action).partition("\nAction:")[2].lstrip(" ")


def _as_logged(turn: Message) -> Message:
    """Undoes `text_for`, and drops the turn's lookup, as a client's history has none."""
    text = turn.content
    text = text.partition(turns.KNOWLEDGE_CLOSE)[2] if text.startswith(turns.KNOWLEDGE) else text
    said, _, action = (text := text.strip()).rpartition(_ACTION)
    calls = replies.parse_turn(text).tool_calls
    if calls:
        return Message("assistant", text.partition(markup.CALL_OPEN)[0].strip(), tool_calls=calls)
    return Message("assistant", said if said and said in action else text, reasoning=turn.reasoning)


def is_an_episode(messages: History) -> bool:
    return turns.task_start(messages) == 2 and messages[0].role == "user"


def _mostly(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _lines_from(handbook: Sequence[Rule], prompts: set[str]) -> list[str]:
    """The prompts' lines that only repeat entries, if they hold at least half of those."""
    entries, found, repeated = [set(words(rule.text)) for rule in handbook], [], set[int]()
    for line in sorted({line.strip() for prompt in prompts for line in prompt.splitlines()}):
        own = set(_key(line).split())
        inside = [n for n, entry in enumerate(entries) if entry <= own]
        if own and own <= set().union(*(entries[n] for n in inside)):
            found.append(line)
            repeated.update(inside)
        elif holding := [n for n, entry in enumerate(entries) if own and own <= entry]:
            found.append(line)
            repeated.update(holding[:1] if len(own) >= _WORDS_OF_A_RULE else ())
    return found if 2 * len(repeated) >= len(entries) else []


@functools.lru_cache(maxsize=1 << 14)
def _key(line: str) -> str:
    return " ".join(words(re.sub(r"^\s*\d+[.)]", "", line)))
