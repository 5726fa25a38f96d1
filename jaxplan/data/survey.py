"""What is in a set of examples, and what training on it will cost."""

import collections
import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from jaxplan.core import turns
from jaxplan.core.progress import Progress
from jaxplan.core.protocols import Environment
from jaxplan.core.records import Conversation, Pair
from jaxplan.data.examples import Examples, Shuffle, batches
from jaxplan.data.forest import forest_size
from jaxplan.data.layouts import Record
from jaxplan.envs import OPENINGS, origin_of
from jaxplan.envs.alfworld.game import GRAMMARS


@dataclasses.dataclass
class Contents:
    """Counts of rows, but for `situations` and `grammars`, which count steps.

    A pair's steps are those of its chosen side. `tasks` counts rows by task name and opening.
    """

    kinds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    verdicts: collections.Counter[bool] = dataclasses.field(default_factory=collections.Counter)
    situations: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    grammars: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    origins: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    tasks: collections.Counter[tuple[str | None, bytes]] = dataclasses.field(
        default_factory=collections.Counter
    )
    duplicates: int = 0
    first_duplicate: str = ""


@dataclasses.dataclass(frozen=True)
class Lengths:
    """`longest` has each example's longest sequence. `distinct` is `tokens` after sharing."""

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
        opening = steps[0].content
        found.origins[origin_of(opening)] += 1
        found.grammars.update(g.name for g in GRAMMARS for a in actions if g.put_arguments(a))
        found.tasks[record.task, _opening_key(opening)] += 1
        if (key := _digest(repr(record.to_json()))) in seen:
            found.duplicates += 1
            found.first_duplicate = found.first_duplicate or record.source
        seen.add(key)
    return found


def lengths_of(examples: Examples, *, batch_size: int, shuffle: Shuffle, seed: int) -> Lengths:
    """Over the batches of the first epoch."""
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


def overlaps(contents: Contents, env: Environment) -> Iterator[tuple[str, int, int]]:
    """For each split that is not for training, the rows on its tasks: by name, and by opening.

    A row that names one of the environment's tasks goes by that alone, since two tasks may open
    alike.
    """
    names = {split: {name_key(task) for task in env.tasks(split)} for split in env.splits}
    known = set().union(*names.values())
    named, unnamed = collections.Counter[str](), collections.Counter[bytes]()
    for (task, opening), count in contents.tasks.items():
        if task and (name := name_key(task)) in known:
            named[name] += count
        else:
            unnamed[opening] += count
    for split in env.splits:
        if not split.startswith("train"):
            openings = _openings(env, split) if unnamed else set()
            yield split, sum(named[n] for n in names[split]), sum(unnamed[o] for o in openings)


def _openings(env: Environment, split: str) -> set[bytes]:
    progress, openings = Progress(f"opening {split}", len(env.tasks(split))), set()
    for task in env.tasks(split):
        openings.add(_opening_key(env.agent_view(env.reset(task))))
        progress.advance()
    return openings


def name_key(task: str) -> str:
    """The last two folders of a path, which is how the papers name a game."""
    return "/".join(task.removesuffix("/game.tw-pddl").split("/")[-2:])


def _opening_key(opening: str) -> bytes:
    """Its words from where the task starts, without a price limit, which is drawn at random."""
    start = min((opening.index(sign) for sign in OPENINGS.values() if sign in opening), default=0)
    text = re.sub(r"\[sep\]|, and price lower than \S+ dollars", " ", opening[start:].lower())
    return _digest(" ".join(re.findall(r"\w+", text)))


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
