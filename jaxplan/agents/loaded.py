"""Lets a loaded agent be called on a chat in any layout, and not only on an episode's history."""

import functools
from collections.abc import Callable

from jaxplan.core import markup, replies, simulations, turns
from jaxplan.core.protocols import Agent
from jaxplan.core.records import History, Message, Turn
from jaxplan.data.layouts.prompts import Prompt, parse_prompt


class LoadedAgent:
    """Hands a method's agent each chat in the layout of an episode, which its prompts rely on.

    `instruction` gives the one for a chat that has none. Without `wants_episodes`, the agent gets
    each chat as it is, because its model may have learned any layout.
    """

    def __init__(
        self, agent: Agent, instruction: Callable[[], str], *, wants_episodes: bool
    ) -> None:
        self._agent, self._instruction = agent, functools.cache(instruction)
        self._wants_episodes = wants_episodes
        # Copied, because from Python 3.12 a check against a protocol ignores `__getattr__`.
        further = (name for name in ("retry", "audit", "with_knowledge") if hasattr(agent, name))
        vars(self).update({name: getattr(agent, name) for name in further})

    async def __call__(self, history: Prompt) -> Turn:
        chat: History = list(parse_prompt(history, "The agent's history").messages)
        if not self._wants_episodes:
            return await self._agent(chat)
        if not (instruction := turns.instruction_of(chat)):
            instruction = self._instruction()
            chat = turns.with_task(chat, turns.task_of(chat).removeprefix(instruction).lstrip())
        return await self._agent(_as_episode(turns.with_instruction(chat, instruction)))


def _as_episode(chat: History) -> list[Message]:
    """The history that the rollout loop would have made of the same words."""
    start = turns.task_start(chat)
    episode = [*chat[:start], Message("user", chat[start].content)]
    for message in chat[start + 1 :]:
        if message.role == "assistant":
            reasoning, text = replies.split_reasoning(message.content)
            text = markup.with_calls(text, message.tool_calls)
            episode.append(Message("assistant", text, reasoning=message.reasoning or reasoning))
        elif episode[-1].role == "user":  # Such as the results of parallel calls.
            episode[-1] = Message("user", f"{episode[-1].content}\n{message.content}")
        elif message.content.startswith((turns.OBSERVATION, simulations.PREDICTION)):
            episode.append(Message("user", message.content))
        else:
            episode.append(turns.observed(message.content))
    return episode
