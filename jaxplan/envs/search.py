"""Records that can be searched by BM25, with the settings of Lucene as Pyserini runs it."""

import array
import dataclasses
import hashlib
import json
import mmap
import pathlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import Stemmer

from jaxplan.core import files
from jaxplan.core.bm25 import bm25s
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress, logger

Record = dict[str, Any]

# Raise this when the stored form or the analysis changes. An index is then built anew.
_INDEX_VERSION = 1
# Unicode's word boundaries: some marks join two letters, and some two digits.
_WORD = re.compile(r"\w+(?:(?:(?<=[^\W\d])[.:'\u2019](?=[^\W\d])|(?<=\d)[.,;'](?=\d))\w+)*")
_POSSESSIVE = re.compile(r"['\u2019]s$")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it no not of on or such that the their "
        "then there these they this to was will with",
    )
)


class Document(NamedTuple):
    """A `record` that is found by its exact `key`, or by searching its `text`."""

    key: str
    text: str
    record: Record


@dataclasses.dataclass(frozen=True)
class Collection:
    """Records with a search index. `summary` is whatever its maker stored with it."""

    record_at: Callable[[int], Record]
    keys: np.ndarray
    index: Any
    summary: Record = dataclasses.field(default_factory=dict)

    @classmethod
    def in_memory(cls, documents: Iterable[Document]) -> Self:
        records: list[Record] = []
        keys, index = _indexed(documents, records.append)
        return cls(records.__getitem__, keys, index)

    @classmethod
    def stored(
        cls,
        sources: Sequence[pathlib.Path],
        documents: Callable[[Record], Iterable[Document]],
    ) -> Self:
        """Opens the index of these `sources`, which is built in the cache once and then mapped.

        `documents` is given the summary to add to. That has the sources' `hashes` already.
        """
        stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in sources]
        name = hashlib.sha256(repr((_INDEX_VERSION, stamps)).encode()).hexdigest()[:24]
        if not (cache := files.cache_folder("indexes")):
            raise InputError("There is nowhere to keep a search index. Set $XDG_CACHE_HOME.")
        if not (folder := cache / name).exists():
            logger.info(f"  indexing {sources[0]} into {folder}, once")
            _store(folder, sources, documents)
        with (folder / "records.jsonl").open("rb") as file:
            lines = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        offsets = np.load(folder / "offsets.npy", mmap_mode="r")
        return cls(
            lambda n: json.loads(lines[offsets[n] : offsets[n + 1]]),
            np.load(folder / "keys.npy", mmap_mode="r"),
            bm25s().BM25.load(folder, mmap=True),
            files.read_json(folder / "summary.json"),
        )

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, key: str) -> Record | None:
        places = np.flatnonzero(self.keys == _hashed(key))
        return self.record_at(int(places[0])) if len(places) else None

    def search(self, query: str, count: int) -> list[Record]:
        """The best records that share a term with the query. The earlier one wins a tie."""
        known = self.index.vocab_dict
        if not (ids := [known[term] for term in terms(query) if term in known]):
            return []
        scores = self.index.get_scores_from_ids(ids)
        # The best of an even sample give a floor, which spares sorting the rest.
        floor = np.sort(scores[:: len(scores) // 20_000 + 1])[-count:][0]
        places = np.flatnonzero(scores >= floor if floor else scores > 0)
        best = places[np.argsort(-scores[places], kind="stable")[:count]]
        return [self.record_at(int(n)) for n in best]


def terms(text: str) -> list[str]:
    return [term for word in _WORD.findall(text.lower()) if (term := _term(word))]


def _term(word: str) -> str:
    """Stems a word. The stem of a stop word is empty."""
    word = _POSSESSIVE.sub("", word)
    if word in _STOP_WORDS:
        return ""
    # A stemmer has state, so threads can't share one.
    return Stemmer.Stemmer("porter", 0).stemWord(word) if len(word) > 2 else word


def _hashed(key: str) -> int:
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _indexed(
    documents: Iterable[Document], keep: Callable[[Record], object]
) -> tuple[np.ndarray, Any]:
    vocabulary = {"": 0}

    class Numbers(dict[str, int]):
        def __missing__(self, word: str) -> int:
            return self.setdefault(word, vocabulary.setdefault(_term(word), len(vocabulary)))

    number_of, keys, texts = Numbers().__getitem__, array.array("q"), []
    for document in documents:
        keep(document.record)
        keys.append(_hashed(document.key))
        words = _WORD.findall(document.text.lower())
        texts.append(array.array("i", filter(None, map(number_of, words)) if words else [0]))
    index = bm25s().BM25(k1=0.9, b=0.4, method="lucene", csc_backend="scipy")
    index.index((texts, vocabulary), show_progress=False)
    return np.array(keys), index


def _store(
    folder: pathlib.Path,
    sources: Sequence[pathlib.Path],
    documents: Callable[[Record], Iterable[Document]],
) -> None:
    summary: Record = {"hashes": [files.sha256(source) for source in sources]}
    staging = pathlib.Path(tempfile.mkdtemp(files.TEMPORARY_SUFFIX, dir=folder.parent))
    offsets, progress = array.array("q", [0]), Progress("records", None)
    try:
        with files.naming_a_full_disk(folder), (staging / "records.jsonl").open("wb") as lines:

            def keep(record: Record) -> None:
                offsets.append(offsets[-1] + lines.write(f"{json.dumps(record)}\n".encode()))
                progress.advance()

            def checked() -> Iterable[Document]:
                yield from documents(summary)
                if len(offsets) == 1:
                    raise InputError(f"{sources[0]} holds nothing to search. Check the file.")

            keys, index = _indexed(checked(), keep)
            index.save(staging)
            np.save(staging / "keys.npy", keys)
            np.save(staging / "offsets.npy", offsets)
            (staging / "summary.json").write_text(
                json.dumps(summary | {"version": files.FORMAT_VERSION})
            )
        if not folder.exists():  # Another process may have been faster.
            staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
