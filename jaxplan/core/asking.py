"""Asks an LLM for a reply in a set form, and asks again if the reply has another."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from jaxplan.core import turns, usage
from jaxplan.core.errors import ContextOverflowError, FilteredError, NoReplyError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Completion, LanguageModel, Sampling
from jaxplan.core.records import History, Message
from jaxplan.core.replies import plain_answer, split_reasoning

Parsed = TypeVar("Parsed")

_ATTEMPTS = 3


@runtime_checkable
class Caching(Protocol):
    """A model that stores its replies, and can be asked for a new one if those were unusable."""

    def stored_replies(
        self, messages: History, sampling: Sampling
    ) -> AsyncIterator[Completion]: ...

    async def generate_afresh(self, messages: History, sampling: Sampling) -> Completion: ...


async def ask(
    model: LanguageModel,
    prompt: str,
    parse: Callable[[str], Parsed | None],
    *,
    about: str,
    max_tokens: int = 512,
    seed: int | None = None,
    in_episode: bool = False,
) -> Parsed | None:
    """The first whole reply that `parse` accepts, read without its thinking. None if all fail.

    The first is greedy, unless a `seed` asks for variety. A server that sends only empty replies
    raises `NoReplyError`. So does a filtered reply `in_episode`, where that ends only the episode.
    """
    samplings = [
        Sampling(
            max_tokens=max_tokens,
            temperature=0.7 if attempt or seed is not None else 0.0,
            seed=((seed or 0) * _ATTEMPTS + attempt) % 2**30,
        )
        for attempt in range(_ATTEMPTS)
    ]
    problem = f"The teacher's {_ATTEMPTS} replies about {about} were not in the asked form."
    try:
        async for reply in _replies(model, [Message("user", prompt)], samplings):
            if reply.cut:  # The model counts those.
                continue
            if (parsed := parse(split_reasoning(reply.text)[1])) is not None:
                return parsed
            usage.add(unusable_replies=1)
    except ContextOverflowError:
        problem = f"The question about {about} is too long for the teacher's context."
    except FilteredError as error:
        if in_episode:
            raise
        problem = f"The question about {about} is left unanswered: {error}"
    usage.add(unanswered=1)
    logger.warning(problem)
    return None


async def _replies(
    model: LanguageModel, question: History, samplings: Sequence[Sampling]
) -> AsyncIterator[Completion]:
    """Yields stored replies first, so that none is paid for twice, and then asks for new ones."""
    generate = model.generate
    if isinstance(model, Caching):
        generate = model.generate_afresh
        for sampling in samplings:
            async for reply in model.stored_replies(question, sampling):
                yield reply
    for sampling in samplings:
        try:
            yield await generate(question, sampling)
        except NoReplyError as error:
            # A greedy reply may be empty every time, where a sampled one is not.
            if sampling.temperature or isinstance(error, FilteredError):
                raise


def prose(reply: str) -> str | None:
    """A reply as one line, for a question that asks for a few sentences."""
    return turns.without_markers(plain_answer(reply)) or None


def numbered(texts: Sequence[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(texts, 1)) or "(none)"
