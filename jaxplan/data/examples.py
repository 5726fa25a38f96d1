"""Tokenised examples, and the order in which training meets them."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.errors import InputError
from jaxplan.core.processes import mapped
from jaxplan.core.progress import Progress
from jaxplan.core.records import Conversation, Pair
from jaxplan.data.disk_list import DiskList, packed
from jaxplan.data.readers import BadRows, Records

Shuffle = Literal["episodes", "examples", "none"]
Sides = tuple[tuple[ScoredTokens, ...], ...]


@dataclasses.dataclass(frozen=True)
class Example:
    """A tokenised conversation, which has one side, or a pair, which has two, chosen first.

    A side's score is the sum of its sequences'. Examples of one `episode` share most of their
    tokens. `reference` holds each side's log-probability under the reference model.
    """

    sides: Sides
    episode: int = 0
    reference: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True)
class Examples(Sequence[Example]):
    """Examples whose tokens are fetched when they are asked for, so there may be any number."""

    sides: DiskList[Sides]
    episodes: Sequence[int]
    references: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(n := range(len(self))[index], range):
            return [self[each] for each in n]
        reference = () if self.references is None else tuple(self.references[n].tolist())
        return Example(self.sides[n], self.episodes[n], reference)


def tokenise(
    records: Records,
    chat: ChatFormat,
    *,
    context: int,
    observation_weight: float = 0.0,
    skip_bad_rows: bool = False,
    shows_progress: bool = True,
) -> Examples:
    """Turns records into examples, and refuses one that is too long or that scores nothing."""
    progress, episodes = Progress("tokenising", len(records)), _Episodes()
    tokenised: DiskList[Sides] = DiskList()
    bad = BadRows(skip=skip_bad_rows)
    prepare = functools.partial(_prepared, chat, context, observation_weight)
    with contextlib.closing(mapped(prepare, records)) as rows:
        for row in rows:
            if shows_progress:
                progress.advance()
            if isinstance(row, InputError):
                bad.add(row)
            else:
                tokenised.append(row.sides)
                episodes.add(row.hashes, row.is_pair)
    bad.report(len(records) - bad.count)
    if bad.count and bad.count == len(records):
        raise InputError("Every row was skipped, so there is nothing to train on.")
    return Examples(tokenised, episodes.numbers())


def batches(
    examples: Sequence[Example], *, batch_size: int, shuffle: Shuffle, seed: int, skip: int = 0
) -> Iterator[list[Example]]:
    """Endless batches, a function of the arguments alone. An epoch's last one may be short."""
    episodes = (
        examples.episodes if isinstance(examples, Examples) else (e.episode for e in examples)
    )
    groups: dict[int, list[int]] = {}
    for index, episode in enumerate(episodes):
        groups.setdefault(episode if shuffle == "episodes" else index, []).append(index)
    units, starts = list(groups.values()), range(0, len(examples), batch_size)
    first_epoch, skip = divmod(skip, len(starts))
    for epoch in itertools.count(first_epoch):
        order = np.arange(len(units))
        if shuffle != "none":
            np.random.default_rng([seed, epoch]).shuffle(order)
        ordered = [index for unit in order for index in units[unit]]
        for start in starts[skip if epoch == first_epoch else 0 :]:
            yield [examples[index] for index in ordered[start : start + batch_size]]


class _Prepared(NamedTuple):
    """A record's packed sides, and for each turn a hash of the chat up to there."""

    sides: bytes
    hashes: list[bytes]
    is_pair: bool


def _prepared(
    chat: ChatFormat, context: int, observation_weight: float, record: Conversation | Pair
) -> _Prepared | InputError:
    try:
        sides = _sides(record, chat, observation_weight)
        for side in sides:
            check_side(side, context)
    except InputError as error:
        return InputError(f"{record.source}: {error}")
    turns = record.prompt + record.chosen if isinstance(record, Pair) else record.messages
    digest, hashes = hashlib.blake2b(digest_size=16), []
    for message in turns:
        digest.update(repr(message).encode())
        hashes.append(digest.digest())
    return _Prepared(packed(sides), hashes, isinstance(record, Pair))


def _sides(record: Conversation | Pair, chat: ChatFormat, observation_weight: float) -> Sides:
    if isinstance(record, Conversation):
        scored = chat.scored(record.messages, record.tools, observation_weight=observation_weight)
        return (tuple(scored),)
    return tuple(
        tuple(chat.scored(record.prompt + side, record.tools, start=len(record.prompt)))
        for side in (record.chosen, record.rejected)
    )


def check_side(side: tuple[ScoredTokens, ...], context: int) -> None:
    """Refuses sequences that score nothing, or that the model's context can't hold."""
    if not any(sequence.weights.any() for sequence in side):
        raise InputError("it has no scored token. Give it an assistant turn to learn.")
    if (length := max(len(sequence.tokens) for sequence in side)) > context:
        raise InputError(
            f"it is {length} tokens long, and the model's context is {context}. "
            "Shorten it, or raise model.context in a new workdir."
        )


class _Episodes:
    """Works out which records come from the same episode, so that they can share a forest.

    A conversation is an episode in itself. A pair's episode is its opening up to the task, which
    is where the pairs that open like it part ways. Only hashes of the turns are kept.
    """

    def __init__(self) -> None:
        self._shared: dict[bytes, list[bytes]] = {}
        self._openings: list[list[bytes] | bytes] = []

    def add(self, hashes: list[bytes], is_pair: bool) -> None:
        before = self._shared.get(hashes[0], hashes)
        shared = self._shared[hashes[0]] = [
            a for a, b in zip(before, hashes, strict=False) if a == b
        ]
        self._openings.append(hashes[: len(shared) + 1] if is_pair else hashes[-1])

    def numbers(self) -> list[int]:
        def key(opening: list[bytes] | bytes) -> bytes:
            if isinstance(opening, bytes):
                return opening
            return opening[: len(self._shared[opening[0]]) + 1][-1]

        numbers: dict[bytes, int] = {}
        return [numbers.setdefault(key(opening), len(numbers)) for opening in self._openings]
