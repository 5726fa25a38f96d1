"""The text protocol between agents and environments, which follows the papers' harness."""

import functools
import hashlib
import random
import re
from typing import Any

from jaxplan.core import decoration, markup, replies
from jaxplan.core.escaping import any_of, escaped
from jaxplan.core.records import History, Message, Situation

REFLECTION, REFLECTION_OPEN, REFLECTION_CLOSE = "[Reflection]", "<reflection>", "</reflection>"
KNOWLEDGE, KNOWLEDGE_OPEN, KNOWLEDGE_CLOSE = "[Knowledge]", "<knowledge>", "</knowledge>"
SITUATION_TOKENS = (
    *(REFLECTION, REFLECTION_OPEN, REFLECTION_CLOSE),
    *(KNOWLEDGE, KNOWLEDGE_OPEN, KNOWLEDGE_CLOSE),
)
SIMULATION = "[Simulation]"  # Only a model that is trained to simulate gets this one.
MARKERS = (*SITUATION_TOKENS, SIMULATION)
# An assistant writes these itself, so they are tokens in its turns even where they are special.
REPLY_TOKENS = (
    *MARKERS,
    *(markup.THINK_OPEN, markup.THINK_CLOSE, markup.CALL_OPEN, markup.CALL_CLOSE),
)

OBSERVATION = "Observation:"
# Models like to go on and write the environment's reply. Generation stops at a line that starts
# one, and `replies.parse_turn` cuts those that are written in any other way.
STOP = f"\n{OBSERVATION}"
READY, THOUGHT = "OK", "Thought:"
NOTHING_FOUND = "Nothing was found."
NO_ACTION = 'That turn had no action. End it with a line that starts with "Action:".'

_ASIDES = re.compile(
    f"{REFLECTION_OPEN}.*?(?:{REFLECTION_CLOSE}|$)|{KNOWLEDGE_OPEN}.*?(?:{KNOWLEDGE_CLOSE}|$)",
    re.DOTALL,
)
_MARKERS, _REPLY_TOKENS = any_of(SITUATION_TOKENS), any_of(REPLY_TOKENS)
# The second part is AgentGym's.
_READY = re.compile(r"\s*ok(?:ay)?[\s.,!]*(?:i'll follow your instructions.*)?", re.IGNORECASE)


def plain_turn(thought: str, action: str) -> str:
    """Writes a turn. An action of several lines is fenced if it would not be read back whole."""
    if "\n" in action and whole_action(f"Action: {action}") != action:
        return f"{THOUGHT} {thought}\nAction:\n{decoration.FENCE}\n{action}\n{decoration.FENCE}"
    return f"{THOUGHT} {thought}\nAction: {action}"


@functools.lru_cache(maxsize=4096)  # Selectors read a history's turns again at each step.
def labelled_action(text: str) -> replies.Labelled | None:
    """A reply's last action outside its thinking, its rule and its reflection."""
    # An empty aside stays in each one's place, since it takes back an action before it.
    parts = (_MARKERS.sub("\n", part) for part in _ASIDES.split(replies.parse_turn(text).text))
    found = replies.labelled_action(f"\n{REFLECTION_OPEN}{REFLECTION_CLOSE}\n".join(parts))
    return found and replies.Labelled(without_asides(found.before), found.body)


def last_action(text: str) -> str | None:
    """A reply's action, where actions are one line."""
    return (found.line or None) if (found := labelled_action(text)) else None


def plain_action(text: str) -> str:
    """A reply's action in lower case, for environments whose actions are plain words."""
    return re.sub(r"[`*]", "", last_action(text) or "").lower().strip()


def whole_action(text: str) -> str | None:
    """A reply's action, where actions may have several lines."""
    return (found.whole or None) if (found := labelled_action(text)) else None


def first_word(action: str) -> str:
    return re.split(r"\W", action.strip(), maxsplit=1)[0]


def verb(action: str | None) -> str:
    """The first word, in lower case: "search" for "Search[Waco]"."""
    return first_word(action or "").lower()


def literal(value: Any) -> Any:
    """A text or a JSON value in which no marker or tag is live, even in an assistant's turn."""
    return escaped(_REPLY_TOKENS, value)


def literal_message(message: Message) -> Message:
    return Message.from_json(literal(message.to_json()))


def knowledge_opening(entry: str, query: str = "") -> str:
    """A query follows a space, so that its words have the tokens that they have elsewhere."""
    asking = f"{KNOWLEDGE} {query}" if query else KNOWLEDGE
    return f"{asking}{KNOWLEDGE_OPEN}{literal(entry)}{KNOWLEDGE_CLOSE}"


def reflection(text: str) -> str:
    return f"{REFLECTION}{REFLECTION_OPEN}{text}{REFLECTION_CLOSE}"


def task_line(opening: str) -> str:
    """The last line of an opening observation, which states the task."""
    return opening.strip().rpartition("\n")[2]


def bracketed(action: str) -> tuple[str, str] | None:
    """The verb and the argument of `verb[argument]`. The argument may hold brackets."""
    verb, _, rest = action.partition("[")
    argument, closed, _ = rest.rpartition("]")
    return (verb.strip(), argument.strip()) if closed else None


def situations(messages: History) -> list[Situation]:
    """The kind of thinking that the tokens of each of the agent's steps show."""
    texts = (m.content for m in after_instruction(messages) if m.role == "assistant")
    return [
        "knowledgeable" if KNOWLEDGE in t else "slow" if REFLECTION in t else "fast" for t in texts
    ]


def without_asides(text: str) -> str:
    """A turn without its rule and its reflection."""
    return _MARKERS.sub("\n", _ASIDES.sub("\n", text))


def without_markers(text: str) -> str:
    """Text that is safe to put between two situation markers: nothing in it ends a turn."""
    return " ".join(_MARKERS.sub(" ", text).replace(OBSERVATION, "Observation,").split())


def opening(instruction: str, observation: str) -> list[Message]:
    """The start of every episode. It has no system turn, because some model families have none."""
    return [Message("user", instruction), Message("assistant", READY), Message("user", observation)]


def task_start(messages: History) -> int:
    """The index of a chat's task: its first user's turn, unless that is answered with "OK"."""
    asked = (n for n, message in enumerate(messages) if message.role in ("user", "tool"))
    first, second = next(asked, 0), next(asked, 0)
    is_instruction = second > first + 1 and _READY.fullmatch(messages[first + 1].content)
    return second if is_instruction and not messages[first + 1].tool_calls else first


def task_of(messages: History) -> str:
    """The opening observation."""
    return messages[task_start(messages)].content


def instruction_of(messages: History) -> str:
    """All that the agent is told before its task, which may be nothing."""
    before = messages[: task_start(messages)]
    return "\n\n".join(message.content for message in before if message.role != "assistant")


def with_instruction(messages: History, instruction: str) -> list[Message]:
    """A chat that opens as our episodes do, with this instruction in place of its own."""
    start = task_start(messages)
    if not instruction and all(message.role == "assistant" for message in messages[:start]):
        return list(messages[start:])
    said = (message for message in messages[:start] if _READY.fullmatch(message.content))
    ready = next((m for m in said if m.role == "assistant"), Message("assistant", READY))
    return [Message("user", instruction), ready, *messages[start:]]


def with_task(messages: History, task: str) -> list[Message]:
    start = task_start(messages)
    return [*messages[:start], Message("user", task), *messages[start + 1 :]]


def after_instruction(messages: History) -> History:
    """A chat from its task on, without any system turn."""
    return [message for message in messages[task_start(messages) :] if message.role != "system"]


def transcript(history: History) -> str:
    """The episode from its task on, without the instruction and the reply to that."""
    return "\n".join(message.content for message in after_instruction(history))


def actions_in(episode: History) -> list[str]:
    said = (m.content for m in after_instruction(episode) if m.role == "assistant")
    return [last_action(text) or "" for text in said]


def observed(observation: str) -> Message:
    return Message("user", f"{OBSERVATION} {observation}")


def seed_of(history: History) -> int:
    """A seed made from a history, so that its draws don't depend on other episodes."""
    text = "\n".join(message.content for message in history)
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4]) >> 2


def is_drawn(history: History, chance: float) -> bool:
    return random.Random(seed_of(history)).random() < chance
