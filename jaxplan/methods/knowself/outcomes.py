"""Labels by outcome: a step needs help if the episode goes better from there with the entry."""

import asyncio
import dataclasses
import math
from collections.abc import Awaitable
from typing import Protocol

from jaxplan.core import turns, usage
from jaxplan.core.protocols import MakeEnvironment
from jaxplan.core.records import History, Message, Turn
from jaxplan.methods.knowself.agent import KnowSelfAgent, confidence
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from jaxplan.rollout.branches import play_branch

# A branch is played only where the entry makes the expert's turn this many times as likely.
_LEAST_LIFT = 1.5
_DISCOUNT, _SPARE_STEPS, _SPARE_SHARE = 0.97, 2, 0.5


class Alone(Protocol):
    def __call__(self, history: History, draw: int = 0) -> Awaitable[Turn]:
        """A turn without help. `draw` 0 is the usual one, and the others are samples."""


@dataclasses.dataclass(frozen=True)
class Branches:
    """Branches from a step once with the entry, and up to `tries` times without.

    Those tries are samples, because a lucky guess is not knowledge. No later step of a branch gets
    help. The step needs help if a try's discounted reward falls short by more than the `price`.
    """

    make_env: MakeEnvironment
    price: float
    tries: int

    async def help_pays(
        self, task: str, history: History, left: int, helped: Turn, alone: Alone
    ) -> bool:
        """`left` is how many steps the expert took from here, and `helped` the turn with help."""

        async def reward(first: Turn) -> float:
            steps = left + round(_SPARE_SHARE * left) + _SPARE_STEPS
            reward, taken = await play_branch(self.make_env, task, history, first, alone, steps)
            return reward * _DISCOUNT**taken

        usage.add(branched_steps=1)
        with_help, tried = await reward(helped), {turns.without_asides(helped.text).strip()}
        for draw in range(1, self.tries + 1):
            if (turn := await alone(history, draw)).text in tried and with_help:
                continue
            tried.add(turn.text)
            without = await reward(turn)
            if not (with_help or without):  # Another step needs help too, or the model is weak.
                usage.add(undecided_steps=1)
                return True  # The outcome says nothing, and the entry did raise the expert's turn.
            if without < with_help - self.price:
                return True
        return False


@dataclasses.dataclass(frozen=True)
class OutcomeLabeller:
    """Labels the steps of an expert's episode by their branches."""

    agent: KnowSelfAgent
    branches: Branches

    async def __call__(self, episode: ProbedEpisode) -> ProbedEpisode:
        labels = await asyncio.gather(*(self._labelled(episode, each) for each in episode.labels))
        return dataclasses.replace(episode, labels=tuple(labels))

    async def _labelled(self, episode: ProbedEpisode, label: Label) -> Label:
        history, query = episode.messages[: label.index], label.advice.query
        turn = episode.messages[label.index].content
        is_open = query is not None and await self._entry_matters(history, query, turn)
        if is_open and await self._entry_pays(episode, history, query or ""):
            return dataclasses.replace(label, situation="knowledgeable")
        return label if label.situation == "slow" else dataclasses.replace(label, situation="fast")

    async def _entry_matters(self, history: History, query: str, turn: str) -> bool:
        """Scoring costs far less than playing, and rules out most steps."""
        model = self.agent.model
        if (alone := await confidence(model, history, turn)) * _LEAST_LIFT > 1:
            return False
        entry = (await self.agent.selector.select(history, query=query)).text
        asked = [*history, Message("assistant", turns.knowledge_opening(entry, query))]
        (helped,) = await model.score(asked, [f"\n{turn}"])
        return math.exp(helped) > alone * _LEAST_LIFT

    async def _entry_pays(self, episode: ProbedEpisode, history: History, query: str) -> bool:
        left = (len(episode.messages) - len(history) + 1) // 2
        helped = await self.agent.look_up(history, query)
        return await self.branches.help_pays(episode.task, history, left, helped, self.agent.alone)
