"""Lets any agent explore, and keeps the very tokens that it drew."""

import contextlib
import contextvars
import dataclasses
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from jaxplan import Agent, Completion, Episode, History, LanguageModel, Sampling, Turn
from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.protocols import Asking


@dataclasses.dataclass
class Trace:
    """A token sequence, and the places in it that the policy wrote."""

    tokens: list[int]
    written: list[int]

    def scored(self, policy_inputs: np.ndarray | None = None) -> ScoredTokens:
        weights = np.zeros(len(self.tokens), np.float32)
        weights[self.written] = 1
        return ScoredTokens(np.array(self.tokens, np.int32), weights, policy_inputs)


_episode: contextvars.ContextVar[tuple[random.Random, list[Trace]]] = contextvars.ContextVar(
    "episode"
)


class Explorer:
    """A LanguageModel that samples at temperature 1, whatever it is asked for.

    So a rule or an opening that an agent puts into its turn is read, and gets no gradient.
    """

    def __init__(self, engine: LanguageModel, chat: ChatFormat) -> None:
        self._engine, self._chat = engine, chat

    @contextlib.contextmanager
    def tracing(self, seed: str) -> Iterator[list[Trace]]:
        """Yields a list that collects the tokens that this task generates inside."""
        traces: list[Trace] = []
        token = _episode.set((random.Random(seed), traces))
        try:
            yield traces
        finally:
            _episode.reset(token)

    async def generate(self, messages: History, sampling: Sampling) -> Completion:
        rng, traces = _episode.get()
        drawn = dataclasses.replace(sampling, temperature=1.0, seed=rng.getrandbits(31))
        completion = await self._engine.generate(messages, drawn)
        prompt = self._chat.prompt(messages)
        written = list(range(len(prompt), len(prompt) + len(completion.tokens)))
        if traces and prompt[: len(traces[-1].tokens)] == traces[-1].tokens:
            written = traces.pop().written + written
        traces.append(Trace([*prompt, *completion.tokens], written))
        return completion

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        return await self._engine.score(messages, continuations)


@dataclasses.dataclass(frozen=True)
class Counting:
    """An agent, and how many tokens it had written in `traces` at the end of each of its turns."""

    agent: Agent
    traces: Sequence[Trace]
    written: list[int] = dataclasses.field(default_factory=list)

    def with_knowledge(self, entries: Mapping[str, str] | None) -> Self:
        if not isinstance(self.agent, Asking):
            return self
        return dataclasses.replace(self, agent=self.agent.with_knowledge(entries))

    async def __call__(self, history: History) -> Turn:
        turn = await self.agent(history)
        self.written.append(sum(len(trace.written) for trace in self.traces))
        return turn

    def step_ends(self, episode: Episode) -> list[int]:
        """The same at the end of each step, which has a turn for each simulation too."""
        turns = itertools.accumulate(len(step.consultations) + 1 for step in episode.steps)
        return [self.written[count - 1] for count in turns] if self.written else []
