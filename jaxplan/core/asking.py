"""Asks an LLM for a reply in a set form, and asks again if the reply has another."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from jaxplan.core import turns, usage
from jaxplan.core.errors import ContextOverflowError, FilteredError, JaxplanError, NoReplyError
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Completion, LanguageModel, Sampling
from jaxplan.core.records import History, Message
from jaxplan.core.replies import plain_answer, split_reasoning
from jaxplan.core.tools import excerpt

Parsed = TypeVar("Parsed")

_ATTEMPTS = 3
_FEWEST_QUESTIONS, _MOST_UNANSWERED = 12, 0.6
# An agent's own lesson may say "I can't open it", so only these openings count.
_REFUSAL = re.compile(
    r"(?i)(?:(?:i'm|i am) )?(?:sorry|afraid)\W+(?:but )?(?:i|as)\b|i apologi[sz]e\W+but\b"
    r"|as an ai\b|i(?: can't| cannot| won't|(?:'m| am) (?:unable|not able) to) "
    r"(?:help|assist|provide|comply)\b"
)
_LEAD_IN = re.compile(
    r"(?i)\A(?:(?:sure|certainly|of course|okay)[!,.]\s*)?(?:here(?:'s| is| are)\b[^\n:]*:\s*)?"
)
_OFFER = re.compile(r"(?i)\n\s*(?:let me know|i hope (?:this|that)|would you like|feel free)\b.*\Z")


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


class Questions:
    """Questions of one kind. An unanswered one is passed over, but the run stops if most are."""

    def __init__(self, model: LanguageModel, about: str, *, max_tokens: int = 512) -> None:
        self._model, self._about, self._max_tokens = model, about, max_tokens
        self._asked = self._unanswered = 0

    async def ask(
        self, prompt: str, parse: Callable[[str], Parsed | None], *, in_episode: bool = False
    ) -> Parsed | None:
        replies = [""]

        def noted(reply: str) -> Parsed | None:
            replies.append(reply)
            return parse(reply)

        answer = await ask(
            *(self._model, prompt, noted),
            about=self._about,
            max_tokens=self._max_tokens,
            in_episode=in_episode,
        )
        self._asked, self._unanswered = self._asked + 1, self._unanswered + (answer is None)
        is_hopeless = self._unanswered > _MOST_UNANSWERED * self._asked
        if answer is None and is_hopeless and self._asked >= _FEWEST_QUESTIONS:
            last = f"The last reply was {excerpt(replies[-1], 200)!r}. " * bool(replies[-1])
            raise JaxplanError(
                f"{self._unanswered} of {self._asked} questions about {self._about} got no usable "
                f"reply. {last}Repeat the command to ask again, or give a stronger teacher.url in "
                "a new workdir."
            )
        return answer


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
    """A reply as one line, without its courtesies, for a question that asks for a few sentences."""
    answer = plain_answer(
        _OFFER.sub("", _LEAD_IN.sub("", plain_answer(reply).replace("\u2019", "'")))
    )
    return None if _REFUSAL.match(answer) else turns.without_markers(answer) or None


def numbered(texts: Sequence[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(texts, 1)) or "(none)"
