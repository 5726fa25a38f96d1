"""Finds the entry of a knowledge base that answers a query."""

import functools
from collections.abc import Callable

import numpy as np

from jaxplan.core.bm25 import bm25s
from jaxplan.knowledge.similarity import words

# Each entry's title, which may be empty, and its text.
Entries = tuple[tuple[str, str], ...]
# From a query to each entry's nearness, which is 0 if the entry is not near.
Index = Callable[[str], np.ndarray]
MakeIndex = Callable[[Entries], Index]

_TITLE_WEIGHT = 3


@functools.lru_cache(maxsize=8)
def bm25_index(entries: Entries) -> Index:
    """An entry is near if it shares a word with the query. A title's words count several times."""
    index = bm25s().BM25()
    documents = [words(title) * _TITLE_WEIGHT + words(text) for title, text in entries]
    index.index(documents, show_progress=False)

    def nearness(query: str) -> np.ndarray:
        return index.get_scores(terms) if (terms := words(query)) else np.zeros(len(entries))

    return nearness
