"""Episodes as chats, in the turns that the rollout loop would have shown an agent."""

from collections.abc import Iterable
from typing import Any

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Episode, Message
from jaxplan.core.rows import Row
from jaxplan.data.layouts.chats import text_of


def episode_chat(steps: Iterable[tuple[str, str]], instruction: str = "") -> Conversation:
    """From what the agent saw, and then said, at each step."""
    messages: list[Message] = []
    for seen, said in steps:
        if messages:
            messages.append(turns.observed(seen))
        else:
            messages += turns.opening(instruction, seen) if instruction else [Message("user", seen)]
        messages.append(Message("assistant", said))
    return Conversation(tuple(messages))


def chat_of(episode: Episode) -> Conversation:
    chat = episode_chat(((s.observation, s.text) for s in episode.steps), episode.instruction)
    source = f"the episode on {episode.task}"
    return Conversation(chat.messages, source, episode.task, episode.success)


def stored_episode(row: Row) -> Conversation:
    steps = ((text_of(step, "observation"), text_of(step, "text")) for step in steps_of(row))
    return episode_chat(steps, text_of(row, "instruction") if "instruction" in row else "")


def steps_of(row: Row) -> list[Any]:
    if not isinstance(row["steps"], list):
        raise InputError('"steps" must be a list.')
    return row["steps"]
