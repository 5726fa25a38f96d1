"""Finds the entry of a knowledge base that answers a query."""

import functools
from collections.abc import Callable

from jaxplan.core.bm25 import bm25s
from jaxplan.knowledge.similarity import words

# Each entry's title, which may be empty, and its text.
Entries = tuple[tuple[str, str], ...]
# From a query to the number of the nearest entry, or to None if none is near.
Index = Callable[[str], int | None]
MakeIndex = Callable[[Entries], Index]

_TITLE_WEIGHT = 3


@functools.lru_cache(maxsize=8)
def bm25_index(entries: Entries) -> Index:
    """An entry is near if it shares a word with the query. A title's words count several times."""
    index = bm25s().BM25()
    documents = [words(title) * _TITLE_WEIGHT + words(text) for title, text in entries]
    index.index(documents, show_progress=False)

    def nearest(query: str) -> int | None:
        scores = index.get_scores(terms) if (terms := words(query)) else None
        return int(scores.argmax()) if scores is not None and scores.any() else None

    return nearest
