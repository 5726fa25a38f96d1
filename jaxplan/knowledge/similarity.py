"""How alike two texts are: the cosine of TF-IDF vectors of words and word pairs, or ROUGE-L."""

import collections
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np
import scipy.sparse
from rapidfuzz.distance import LCSseq


class TextIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        holders = collections.Counter(term for text in texts for term in _terms(text))
        self._columns = {term: column for column, term in enumerate(holders)}
        self._rarity = {
            term: 1 + math.log((1 + len(texts)) / (1 + n)) for term, n in holders.items()
        }
        self._unseen_rarity = 1 + math.log(1 + len(texts))
        vectors = [self._vector(text) for text in texts]
        self._matrix = scipy.sparse.csr_array(
            (
                [value for vector in vectors for value in vector.values()],
                [column for vector in vectors for column in vector],
                [0, *itertools.accumulate(map(len, vectors))],
            ),
            shape=(len(texts), len(self._columns)),
        ).tocsc()

    def similarities(self, query: str) -> np.ndarray:
        """To each text, from 0 to 1."""
        vector = self._vector(query)
        return self._matrix[:, list(vector)] @ np.array(list(vector.values()))

    def _vector(self, text: str) -> dict[int, float]:
        weights = {t: n * self._rarity.get(t, self._unseen_rarity) for t, n in _terms(text).items()}
        length = math.hypot(*weights.values())
        return {self._columns[t]: w / length for t, w in weights.items() if t in self._columns}


def _terms(text: str) -> collections.Counter[str]:
    own = words(text)
    return collections.Counter([*own, *map(" ".join, itertools.pairwise(own))])


def rouge_l(first: str, second: str) -> float:
    """The F1 of the longest common subsequence of their words."""
    ours, theirs = words(first), words(second)
    return 2 * LCSseq.similarity(ours, theirs) / (len(ours) + len(theirs) or 1)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
