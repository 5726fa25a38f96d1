"""Decides which examples share a row, and how long the rows are. It never changes a gradient."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from jaxplan.data.examples import Example
from jaxplan.data.forest import shared_prefix, trie_order
from jaxplan.model.attention.mask import BLOCK

# A row has room for this many scored tokens for each of its own, as a shared one can count twice.
SCORED_PER_TOKEN = 2
# Few lengths, so that few programs are compiled: 1, 2, 3, 4, 6, 8, 12, ... blocks.
ROW_LENGTHS = sorted({BLOCK * base << power for base in (1, 3) for power in range(14)})
# Those that a run may choose its own from have four steps to each doubling.
_FINE_LENGTHS = sorted(
    {*ROW_LENGTHS, *(2 * BLOCK * base << n for base in (5, 7) for n in range(12))}
)
_MOST_LENGTHS = 4
# What a micro-batch costs beyond its tokens, in tokens, and a compile, in batches.
_MICRO_BATCH_COST, _COMPILE_COST = 128, 2


@dataclasses.dataclass
class _Row:
    examples: list[int] = dataclasses.field(default_factory=list)
    sequences: list[int] = dataclasses.field(default_factory=list)
    tokens: int = 0
    scored: int = 0

    def fits(self, length: int) -> bool:
        return self.tokens <= length and self.scored <= SCORED_PER_TOKEN * length


class _Packer:
    def __init__(self, examples: Sequence[Example]) -> None:
        sequences: list[np.ndarray] = []
        self._members, self._scored = [], []
        self._episodes: dict[int, list[int]] = {}
        for index, example in enumerate(examples):
            own = [sequence for side in example.sides for sequence in side]
            self._members.append(range(len(sequences), len(sequences) + len(own)))
            self._scored.append(sum(int(np.count_nonzero(s.weights)) for s in own))
            self._episodes.setdefault(example.episode, []).append(index)
            sequences += [sequence.tokens for sequence in own]
        self._lengths = [len(sequence) for sequence in sequences]
        self._shared = _shared_prefixes(sequences)
        self._alone = [self.extended(_Row(), [index]) for index in range(len(examples))]

    def possible(self, lengths: Sequence[int]) -> list[int]:
        """The lengths at which each example fits in a row."""
        return [n for n in lengths if all(row.fits(n) for row in self._alone)]

    def extended(self, row: _Row, examples: list[int]) -> _Row:
        sequences, tokens = list(row.sequences), row.tokens
        for member in (member for index in examples for member in self._members[index]):
            tokens += self._lengths[member] - int(self._shared[member, sequences].max(initial=0))
            sequences.append(member)
        scored = row.scored + sum(self._scored[index] for index in examples)
        return _Row(row.examples + examples, sequences, tokens, scored)

    def rows(self, length: int) -> list[_Row]:
        """Packs by first fit, largest first. Only an episode larger than a row is split."""
        parts: list[_Row] = []
        for examples in self._episodes.values():
            parts.append(_Row())
            for index in examples:
                if (larger := self.extended(parts[-1], [index])).fits(length):
                    parts[-1] = larger
                else:
                    parts.append(self.extended(_Row(), [index]))
        rows: list[_Row] = []
        for part in sorted(parts, key=lambda part: -part.tokens):
            for n, row in enumerate(rows):
                if (larger := self.extended(row, part.examples)).fits(length):
                    rows[n] = larger
                    break
            else:
                rows.append(part)
        return rows


def pack(
    examples: Sequence[Example], lengths: Sequence[int], *, rows_at_once: int
) -> tuple[int, list[list[int]]]:
    """The row length that wastes least, and the indices of each row's examples.

    If the largest example fits none of `lengths`, rows are as long as it needs.
    """
    packer = _Packer(examples)
    plans = {
        n: packer.rows(n) for n in packer.possible(lengths) or packer.possible(ROW_LENGTHS)[:1]
    }
    length = min(plans, key=lambda n: (_cost(n, plans[n], rows_at_once), -n))
    return length, [row.examples for row in plans[length]]


def choose_lengths(
    sample: Iterable[Sequence[Example]], *, batches: int, longest: int, rows_at_once: int
) -> tuple[int, ...]:
    """A few row lengths for a run of so many batches like these. Each must repay its compile."""
    candidates = [n for n in _FINE_LENGTHS if n <= longest]
    packers = [packer for packer in map(_Packer, sample) if packer.possible(candidates)]
    if not packers:
        return ()
    costs = {n: np.full(len(packers), np.inf) for n in candidates}
    for index, packer in enumerate(packers):
        for n in packer.possible(candidates):
            costs[n][index] = _cost(n, packer.rows(n), rows_at_once)
    useful = [n for n in candidates if np.isfinite(costs[n]).any()]
    # An accelerator compiles for far longer than a batch takes, so each must also save 1%.
    compile_cost = max(_COMPILE_COST / batches, 0.01) * np.min(list(costs.values()), 0).mean()

    def cost(lengths: tuple[int, ...]) -> float:
        return np.min([costs[n] for n in lengths], 0).mean() + compile_cost * len(lengths)

    choices = (itertools.combinations(useful, n + 1) for n in range(_MOST_LENGTHS))
    return min(itertools.chain(*choices), key=cost)


def least_cost(
    sample: Iterable[Sequence[Example]], *, longest: int, rows_at_once: int, split: int
) -> float:
    """What these batches cost a device, if `split` devices share each row. It may be infinite."""
    candidates, total = [n for n in _FINE_LENGTHS if n <= longest], 0.0
    for packer in map(_Packer, sample):
        costs = (
            _cost(n // split, packer.rows(n), rows_at_once) for n in packer.possible(candidates)
        )
        total += min(costs, default=np.inf)
    return total


def _cost(length: int, rows: list[_Row], rows_at_once: int) -> int:
    return (length + _MICRO_BATCH_COST) * -(-len(rows) // rows_at_once)


def _shared_prefixes(sequences: list[np.ndarray]) -> np.ndarray:
    """For every two sequences, the tokens they share: the least that neighbours between them do."""
    order = np.array(trie_order(sequences))
    ordered = [sequences[n] for n in order]
    neighbours = np.array(list(map(shared_prefix, ordered, ordered[1:])), np.int32)
    shared = np.zeros((len(order), len(order)), np.int32)
    for rank, n in enumerate(order):
        shared[n, order[rank + 1 :]] = np.minimum.accumulate(neighbours[rank:])
    return shared + shared.T
