"""The text protocol between agents and environments, which follows the papers' harness."""

import hashlib
import random
import re

from jaxplan.core.records import History, Message, Situation

REFLECTION, REFLECTION_OPEN, REFLECTION_CLOSE = "[Reflection]", "<reflection>", "</reflection>"
KNOWLEDGE, KNOWLEDGE_OPEN, KNOWLEDGE_CLOSE = "[Knowledge]", "<knowledge>", "</knowledge>"
SITUATION_TOKENS = (
    *(REFLECTION, REFLECTION_OPEN, REFLECTION_CLOSE),
    *(KNOWLEDGE, KNOWLEDGE_OPEN, KNOWLEDGE_CLOSE),
)
SIMULATION = "[Simulation]"  # Only a model that is trained to simulate gets this one.
MARKERS = (*SITUATION_TOKENS, SIMULATION)

# Models like to go on and write the environment's reply. Generation stops where that starts.
OBSERVATION = "Observation:"
READY, THOUGHT = "OK", "Thought:"
NO_ACTION = 'That turn had no action. End it with a line that starts with "Action:".'

_ASIDES = re.compile(
    f"{REFLECTION_OPEN}.*?(?:{REFLECTION_CLOSE}|$)|{KNOWLEDGE_OPEN}.*?(?:{KNOWLEDGE_CLOSE}|$)",
    re.DOTALL,
)
_MARKERS = re.compile("|".join(map(re.escape, SITUATION_TOKENS)))


def plain_turn(thought: str, action: str) -> str:
    return f"{THOUGHT} {thought}\nAction: {action}"


def last_action(text: str) -> str | None:
    """The rest of the line after the last `Action:` outside a rule or a reflection."""
    _, found, rest = without_asides(text).rpartition("Action:")
    action = rest.partition("\n")[0].strip()
    return action if found and action else None


def first_word(action: str) -> str:
    return re.split(r"\W", action.strip(), maxsplit=1)[0]


def verb(action: str | None) -> str:
    """The first word, in lower case: "search" for "Search[Waco]"."""
    return first_word(action or "").lower()


def knowledge_opening(text: str) -> str:
    return f"{KNOWLEDGE}{KNOWLEDGE_OPEN}{text}{KNOWLEDGE_CLOSE}"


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


def after_instruction(messages: History) -> History:
    """A recorded chat from its task on, without any system turn, instruction and "OK"."""
    rest = [message for message in messages if message.role != "system"]
    return rest[2:] if len(rest) > 2 and rest[1].content.strip(" .!\n").upper() == READY else rest


def transcript(history: History) -> str:
    """The episode from its task on, without the instruction and the reply to that."""
    return "\n".join(message.content for message in history[2:])


def actions_in(episode: History) -> list[str]:
    said = (m.content for m in after_instruction(episode) if m.role == "assistant")
    return [last_action(text) or "" for text in said]


def observed(observation: str) -> Message:
    return Message("user", f"{OBSERVATION} {observation}")


def seed_of(history: History) -> int:
    """The same history draws the same, whichever episodes are played beside it."""
    text = "\n".join(message.content for message in history)
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4]) >> 2


def is_drawn(history: History, chance: float) -> bool:
    return random.Random(seed_of(history)).random() < chance
