"""Finds the entry that is nearest to a query in meaning, whatever words the two use."""

import functools

import numpy as np

from jaxplan.knowledge.search import Entries, Index, MakeIndex
from jaxplan.model.encoder import Encoder

_LEAST_COSINE = 0.2  # Under the default encoder, texts on unrelated subjects are less alike.
_MOST_KEPT = 1 << 17


@functools.lru_cache(maxsize=2)
def embedding_index(source: str) -> MakeIndex:
    """Indexes by this encoder. Tasks share most of their entries, so each is embedded once."""
    encode, kept = Encoder(source), dict[str, np.ndarray]()

    @functools.lru_cache(maxsize=8)
    def index(entries: Entries) -> Index:
        texts = [
            text if text.startswith(f"{title}: ") or not title else f"{title}: {text}"
            for title, text in entries
        ]
        if len(kept) > _MOST_KEPT:
            kept.clear()
        new = [text for text in dict.fromkeys(texts) if text not in kept]
        kept.update(zip(new, encode(new), strict=True))
        vectors = np.concatenate([kept[text] for text in texts])
        firsts = np.cumsum([0, *(len(kept[text]) for text in texts[:-1])])

        def nearness(query: str) -> np.ndarray:
            cosines = np.maximum.reduceat((vectors @ encode([query])[0].T).max(axis=1), firsts)
            return np.where(cosines >= _LEAST_COSINE, cosines, 0)

        return nearness

    return index
