"""Episodes as chats, in the turns that the rollout loop would have shown an agent."""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxplan.core import files, simulations, turns
from jaxplan.core.errors import InputError
from jaxplan.core.help import WorldModelTurn
from jaxplan.core.records import Conversation, Episode, Message
from jaxplan.core.rows import Row
from jaxplan.data.layouts import marks
from jaxplan.data.layouts.values import decoded, filled, text_of


def episode_chat(steps: Iterable[tuple[str, str]], instruction: str = "") -> Conversation:
    """Makes a chat from what the agent saw at each step, and what it said."""
    return _chat(((seen, [Message("assistant", said)]) for seen, said in steps), instruction)


def chat_of(episode: Episode) -> Conversation:
    steps = ((s.observation, _said(s.consultations, s.text, s.reasoning)) for s in episode.steps)
    chat, source = _chat(steps, episode.instruction), f"the episode on {episode.task}"
    return Conversation(chat.messages, source, episode.task, episode.success)


def stored_episode(row: Row) -> Conversation:
    files.without_version(row, "the episode", needed=False)
    instruction = text_of(row, "instruction") if "instruction" in row else ""
    return _chat(map(_stored_step, steps_of(row)), instruction)


def steps_of(row: Row) -> list[Any]:
    if not isinstance(steps := decoded(row["steps"]), list):
        raise InputError('"steps" must be a list.')
    return steps


def _chat(steps: Iterable[tuple[str, Sequence[Message]]], instruction: str) -> Conversation:
    messages: list[Message] = []
    for seen, said in steps:
        if messages:
            messages.append(turns.observed(seen))
        else:
            messages += turns.opening(instruction, seen) if instruction else [Message("user", seen)]
        messages += said
    return Conversation(tuple(messages))


def _stored_step(step: Any) -> tuple[str, list[Message]]:
    seen, text = text_of(step, "observation"), text_of(step, "text")
    try:
        asked = list(map(WorldModelTurn.from_json, step.get("consultations") or ()))
    except (KeyError, TypeError):
        raise InputError('each of "consultations" needs "text", "calls" and "note".') from None
    said = _said(asked, text, text_of(step, "reasoning") if step.get("reasoning") else "")
    return seen, said if marks.allows(filled(step)) else [message.unlearned() for message in said]


def _said(asked: Iterable[WorldModelTurn], text: str, reasoning: str) -> list[Message]:
    """A step's text already holds its tool calls, as the agent wrote them."""
    return [*simulations.exchanged(asked), Message("assistant", text, reasoning=reasoning)]
