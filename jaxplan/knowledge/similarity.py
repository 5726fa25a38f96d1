"""How alike two texts are: the cosine of TF-IDF vectors of words and word pairs, or ROUGE-L."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq


class TextIndex:
    """Compares a query with each of some texts. A query's terms count if a text has them.

    The terms of `also` count too, as the rarest of all, so that new words make a query less alike.
    """

    def __init__(self, texts: Sequence[str], also: str = "") -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # It takes a second or two.

        # scikit-learn takes no empty vocabulary and no empty list of texts.
        vocabulary = {"", *(term for text in (*texts, also) for term in _terms(text))}
        self._vectorizer = TfidfVectorizer(analyzer=_terms, vocabulary=vocabulary)
        self._matrix = self._vectorizer.fit_transform(texts or [""])[: len(texts)].T.tocsr()

    def similarities(self, query: str) -> np.ndarray:
        """The cosine with each text, rounded so that texts that are equally near tie."""
        return (self._vectorizer.transform([query]) @ self._matrix).toarray()[0].round(12)


def _terms(text: str) -> list[str]:
    own = words(text)
    return [*own, *map(" ".join, itertools.pairwise(own))]


def rouge_l(first: str, second: str) -> float:
    """The F1 of the longest common subsequence of their words."""
    ours, theirs = words(first), words(second)
    return 2 * LCSseq.similarity(ours, theirs) / (len(ours) + len(theirs) or 1)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
