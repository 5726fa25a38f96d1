"""What is in a set of examples, and what training on it will cost."""

import collections
import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterable

import numpy as np

from jaxplan.core import turns
from jaxplan.core.records import Conversation, Pair
from jaxplan.data.examples import Examples, Shuffle, batches
from jaxplan.data.forest import forest_size
from jaxplan.data.layouts import Record
from jaxplan.data.overlap import RowTask, row_task
from jaxplan.envs import origin_of
from jaxplan.envs.alfworld.game import GRAMMARS


@dataclasses.dataclass
class Contents:
    """What a data set holds. `situations` and `grammars` count steps, and most others rows.

    A pair's steps and calls are those of its chosen side. `calls` and `tools` go by a tool's name.
    """

    kinds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    verdicts: collections.Counter[bool] = dataclasses.field(default_factory=collections.Counter)
    situations: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    grammars: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    origins: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    tasks: collections.Counter[RowTask] = dataclasses.field(default_factory=collections.Counter)
    calls: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    tools: set[str] = dataclasses.field(default_factory=set)
    rows_with_tools: int = 0
    duplicates: int = 0
    first_duplicate: str = ""


@dataclasses.dataclass(frozen=True)
class Lengths:
    """Token counts of a data set. `distinct` counts the prefixes that a batch shares once."""

    longest: np.ndarray
    tokens: int
    scored: int
    distinct: int


def contents_of(records: Iterable[Record]) -> Contents:
    found, seen = Contents(), set()
    for record in records:
        found.kinds["pairs" if isinstance(record, Pair) else "conversations"] += 1
        if isinstance(record, Conversation) and record.success is not None:
            found.verdicts[record.success] += 1
        chat = (
            record.messages if isinstance(record, Conversation) else record.prompt + record.chosen
        )
        steps = turns.after_instruction(chat)
        own = steps if isinstance(record, Conversation) else record.chosen
        found.situations.update(turns.situations(own))
        actions = [turns.last_action(m.content) or "" for m in own if m.role == "assistant"]
        found.origins[origin_of(steps[0].content)] += 1
        found.grammars.update(g.name for g in GRAMMARS for a in actions if g.put_arguments(a))
        found.tasks[row_task(record)] += 1
        found.calls.update(call.name for message in own for call in message.tool_calls)
        found.tools.update(tool["function"]["name"] for tool in record.tools)
        found.rows_with_tools += bool(record.tools)
        if (key := _digest(repr(record.to_json()))) in seen:
            found.duplicates += 1
            found.first_duplicate = found.first_duplicate or record.source
        seen.add(key)
    return found


def lengths_of(examples: Examples, *, batch_size: int, shuffle: Shuffle, seed: int) -> Lengths:
    """Counts the tokens in the batches of the first epoch."""
    epoch = batches(examples, batch_size=batch_size, shuffle=shuffle, seed=seed)
    longest, tokens, scored, distinct = [], 0, 0, 0
    for batch in itertools.islice(epoch, math.ceil(len(examples) / batch_size)):
        own = [[sequence for side in example.sides for sequence in side] for example in batch]
        longest += [max(len(sequence.tokens) for sequence in each) for each in own]
        sequences = [sequence for each in own for sequence in each]
        tokens += sum(len(sequence.tokens) for sequence in sequences)
        scored += sum(int(np.count_nonzero(sequence.weights)) for sequence in sequences)
        distinct += forest_size([sequence.tokens for sequence in sequences])
    return Lengths(np.array(longest), tokens, scored, distinct)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
