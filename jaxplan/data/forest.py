"""Forests: token sequences merged into a trie, so that each distinct token is computed once."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Forest:
    """A trie in depth-first order. Token i attends to token j iff j <= i < ends[j].

    `paths[n]` holds the index of each token of the nth sequence.
    """

    tokens: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    paths: list[np.ndarray]


def shared_prefix(a: np.ndarray, b: np.ndarray) -> int:
    """The number of tokens that two sequences start with in common."""
    length = min(len(a), len(b))
    different = np.flatnonzero(a[:length] != b[:length])
    return int(different[0]) if len(different) else length


def trie_order(sequences: Sequence[np.ndarray]) -> list[int]:
    """An order in which each sequence shares at least as much with the last as with any before."""
    return sorted(range(len(sequences)), key=lambda n: sequences[n].tobytes())


def forest_size(sequences: Sequence[np.ndarray]) -> int:
    """The number of distinct tokens."""
    ordered = [sequences[n] for n in trie_order(sequences)]
    return sum(map(len, ordered)) - sum(map(shared_prefix, ordered, ordered[1:]))


def grow(sequences: Sequence[np.ndarray], length: int) -> Forest:
    """Lays sequences out in a row of `length`. Padding tokens attend only to themselves."""
    tokens, positions = np.zeros((2, length), np.int32)
    ends = np.arange(1, length + 1, dtype=np.int32)
    previous = path = np.zeros(0, np.int32)
    paths, size = [path] * len(sequences), 0
    for n in trie_order(sequences):
        sequence = sequences[n]
        shared = shared_prefix(previous, sequence)
        fresh = np.arange(size, size + len(sequence) - shared, dtype=np.int32)
        tokens[fresh], positions[fresh] = sequence[shared:], np.arange(shared, len(sequence))
        size += len(fresh)
        previous, path = sequence, np.concatenate([path[:shared], fresh])
        ends[path], paths[n] = size, path
    return Forest(tokens, positions, ends, paths)
