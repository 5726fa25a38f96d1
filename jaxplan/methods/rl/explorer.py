"""Lets any agent explore, and keeps the very tokens that it drew."""

import contextlib
import contextvars
import dataclasses
import random
from collections.abc import Iterator, Sequence

import numpy as np

from jaxplan import Completion, History, LanguageModel, Sampling
from jaxplan.core.chat import ChatFormat, ScoredTokens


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
