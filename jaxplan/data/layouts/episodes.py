"""Episodes as chats, in the turns that the rollout loop would have shown an agent."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from jaxplan.core import files, simulations, turns
from jaxplan.core.errors import InputError
from jaxplan.core.records import Consultation, Conversation, Episode, Message, Role
from jaxplan.core.rows import Row
from jaxplan.data.layouts.chats import text_of

_IN_TURN: tuple[Role, ...] = ("assistant", "user")


def episode_chat(steps: Iterable[Sequence[str]], instruction: str = "") -> Conversation:
    """From what the agent saw at each step, any queries with their replies, and what it said."""
    messages: list[Message] = []
    for seen, *exchange in steps:
        if messages:
            messages.append(turns.observed(seen))
        else:
            messages += turns.opening(instruction, seen) if instruction else [Message("user", seen)]
        messages += map(Message, itertools.cycle(_IN_TURN), exchange)
    return Conversation(tuple(messages))


def chat_of(episode: Episode) -> Conversation:
    steps = (_texts(s.observation, s.consultations, s.text) for s in episode.steps)
    chat, source = episode_chat(steps, episode.instruction), f"the episode on {episode.task}"
    return Conversation(chat.messages, source, episode.task, episode.success)


def stored_episode(row: Row) -> Conversation:
    files.without_version(row, "the episode", needed=False)
    steps = (
        _texts(text_of(s, "observation"), _asked(s), text_of(s, "text")) for s in steps_of(row)
    )
    return episode_chat(steps, text_of(row, "instruction") if "instruction" in row else "")


def steps_of(row: Row) -> list[Any]:
    if not isinstance(row["steps"], list):
        raise InputError('"steps" must be a list.')
    return row["steps"]


def _asked(step: Row) -> list[Consultation]:
    try:
        return list(map(Consultation.from_json, step.get("consultations") or ()))
    except (KeyError, TypeError):
        raise InputError('each of "consultations" needs "text", "calls" and "note".') from None


def _texts(seen: str, asked: Iterable[Consultation], said: str) -> list[str]:
    return [seen, *(message.content for message in simulations.exchanged(asked)), said]
