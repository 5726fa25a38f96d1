"""Asks an LLM for a reply in a set form. A reply in any other never becomes knowledge."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxplan.core import tally, turns
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import LanguageModel, Sampling
from jaxplan.core.records import Message

Parsed = TypeVar("Parsed")

_ATTEMPTS = 3


async def ask(
    model: LanguageModel,
    prompt: str,
    parse: Callable[[str], Parsed | None],
    *,
    about: str,
    max_tokens: int = 512,
    seed: int | None = None,
) -> Parsed | None:
    """The first whole reply that `parse` accepts. None if all fail.

    The first is greedy, unless a `seed` asks for variety.
    """
    problem = f"The teacher's {_ATTEMPTS} replies about {about} were not in the asked form."
    for attempt in range(_ATTEMPTS):
        sampling = Sampling(
            max_tokens=max_tokens,
            temperature=0.7 if attempt or seed is not None else 0.0,
            seed=((seed or 0) * _ATTEMPTS + attempt) % 2**30,
        )
        try:
            reply = await model.generate([Message("user", prompt)], sampling)
        except ContextOverflowError:
            problem = f"The question about {about} is too long for the teacher's context."
            break
        if not reply.cut and (parsed := parse(reply.text)) is not None:
            return parsed
        if not reply.cut:  # The model counts those.
            tally.add(unusable_replies=1)
    tally.add(unanswered=1)
    logger.warning(problem)
    return None


def prose(reply: str) -> str | None:
    """A reply as one line, for a question that asks for a few sentences."""
    return turns.without_markers(reply) or None


def numbered(texts: Sequence[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(texts, 1)) or "(none)"
