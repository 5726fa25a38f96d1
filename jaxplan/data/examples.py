"""Tokenised examples, and the order in which training meets them."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress
from jaxplan.core.records import Conversation, Message, Pair

Shuffle = Literal["episodes", "examples", "none"]


@dataclasses.dataclass(frozen=True)
class Example:
    """One side for SFT, or two for a pair, chosen first. A side's score sums its sequences'.

    Examples of one `episode` share most of their tokens. `reference` holds each side's
    log-probability under the reference model, for the losses that need it.
    """

    sides: tuple[tuple[ScoredTokens, ...], ...]
    episode: int = 0
    reference: tuple[float, ...] = ()


def tokenise(
    records: Sequence[Conversation | Pair],
    chat: ChatFormat,
    *,
    context: int,
    observation_weight: float = 0.0,
) -> list[Example]:
    """Refuses, by its source, an example that is too long or that scores nothing."""
    progress = Progress("tokenising", len(records))
    examples = []
    for record, episode in zip(records, _episodes(records), strict=True):
        try:
            sides = _sides(record, chat, observation_weight)
            for side in sides:
                _check(side, context)
        except InputError as error:
            raise InputError(f"{record.source}: {error}") from None
        examples.append(Example(sides, episode))
        progress.advance()
    return examples


def batches(
    examples: Sequence[Example], *, batch_size: int, shuffle: Shuffle, seed: int
) -> Iterator[list[Example]]:
    """Endless batches, a function of the arguments alone. An epoch's last one may be short."""
    groups: dict[int, list[Example]] = {}
    for index, example in enumerate(examples):
        groups.setdefault(example.episode if shuffle == "episodes" else index, []).append(example)
    units = list(groups.values())
    for epoch in itertools.count():
        order = np.arange(len(units))
        if shuffle != "none":
            np.random.default_rng([seed, epoch]).shuffle(order)
        ordered = [example for index in order for example in units[index]]
        for start in range(0, len(ordered), batch_size):
            yield ordered[start : start + batch_size]


def _sides(
    record: Conversation | Pair, chat: ChatFormat, observation_weight: float
) -> tuple[tuple[ScoredTokens, ...], ...]:
    if isinstance(record, Conversation):
        return (tuple(chat.scored(record.messages, observation_weight=observation_weight)),)
    return tuple(
        tuple(chat.scored(record.prompt + side, start=len(record.prompt)))
        for side in (record.chosen, record.rejected)
    )


def _check(side: tuple[ScoredTokens, ...], context: int) -> None:
    if not any(sequence.weights.any() for sequence in side):
        raise InputError("it has no scored token. Give it an assistant turn to learn.")
    if (length := max(len(sequence.tokens) for sequence in side)) > context:
        raise InputError(
            f"it is {length} tokens long, and the model's context is {context}. "
            "Shorten it, or raise model.context in a new workdir."
        )


def _episodes(records: Sequence[Conversation | Pair]) -> list[int]:
    """A pair's episode is its opening, up to the task: where those that open like it part ways."""
    chats = [r.messages if isinstance(r, Conversation) else r.prompt + r.chosen for r in records]
    alike = collections.defaultdict(list)
    for chat in chats:
        alike[chat[0]].append(chat)
    shared = {
        first: sum(1 for _ in itertools.takewhile(_all_equal, zip(*group, strict=False)))
        for first, group in alike.items()
    }
    numbers: dict[tuple[Message, ...], int] = {}
    return [
        numbers.setdefault(
            chat[: shared[chat[0]] + 1] if isinstance(record, Pair) else chat, len(numbers)
        )
        for record, chat in zip(records, chats, strict=True)
    ]


def _all_equal(messages: tuple[Message, ...]) -> bool:
    return len(set(messages)) == 1
