"""The questions in a data folder, and the paragraphs that can be searched."""

import dataclasses
import pathlib
import re
from collections.abc import Iterable, Iterator

from jaxplan.core.errors import InputError, if_malformed
from jaxplan.core.file_cache import file_cache
from jaxplan.core.progress import Progress
from jaxplan.core.rows import Row, read_rows
from jaxplan.envs.search import Collection, Document

LEVELS = ("easy", "medium", "hard")
# Small files first, because a task is looked for in this order.
FILES = {
    "train": ("hotpot_train.json",),
    **{level: (f"{level}.json",) for level in LEVELS},
    "test": tuple(f"{level}.json" for level in LEVELS),
    "dev": ("hotpot_dev_distractor_v1.json",),
    "train_full": ("hotpot_train_v1.1.json",),
}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^\sa-z])")


@dataclasses.dataclass(frozen=True)
class Question:
    """A question and its paragraphs. `evidence` has each title's supporting sentences, from 0."""

    text: str
    answer: str
    level: str
    paragraphs: dict[str, list[str]]
    evidence: dict[str, list[int]]


def split_questions(folder: pathlib.Path, split: str) -> dict[str, Question]:
    """Reads a split's questions by id. `train_full` leaves out those that the tests have."""
    questions = {k: q for name in FILES[split] for k, q in read_questions(folder / name).items()}
    if split == "train_full":
        tests = [folder / name for name in FILES["test"] if (folder / name).exists()]
        held_out = {key for path in tests for key in read_questions(path)}
        return {key: question for key, question in questions.items() if key not in held_out}
    return questions


@file_cache(maxsize=16)
def read_questions(path: pathlib.Path) -> dict[str, Question]:
    questions, progress = {}, Progress(f"reading {path.name}", None)
    for where, stored in read_rows(path):
        with if_malformed(f"{where}: not a question in HotpotQA's layout", "Mend or remove it."):
            row = in_official_layout(stored)
            evidence: dict[str, list[int]] = {}
            for title, sentence in row.get("supporting_facts") or ():
                evidence.setdefault(title, []).append(int(sentence))
            paragraphs = {title: _sentences(text) for title, text in row.get("context") or ()}
            level = row.get("level") or "all"
            questions[str(row["_id"])] = Question(
                row["question"].strip(), row["answer"].strip(), level, paragraphs, evidence
            )
        progress.advance()
    if not questions:
        raise InputError(f"{path} holds no questions. Fill it, or remove it.")
    return questions


def in_official_layout(row: Row) -> Row:
    """Converts a row of the Hub's copy, which has `id` and parallel lists, to the official form."""
    official = {"_id" if key == "id" and "_id" not in row else key: row[key] for key in row}
    for key, paired in (("supporting_facts", "sent_id"), ("context", "sentences")):
        if isinstance(lists := row.get(key), dict):
            official[key] = list(zip(lists["title"], lists[paired], strict=True))
    return official


def title_key(title: str) -> str:
    return " ".join(title.casefold().split())


def documents(paragraphs: Iterable[tuple[str, list[str]]]) -> Iterator[Document]:
    for title, sentences in paragraphs:
        record = {"title": title, "sentences": sentences}
        yield Document(title_key(title), " ".join([title, *sentences]), record)


@file_cache(maxsize=2)
def open_corpus(folder: pathlib.Path) -> Collection:
    if len(found := sorted(folder.glob("corpus.*"))) != 1:
        raise InputError(
            f'{folder} must hold one file named corpus.*, with rows of "title" and "text". '
            f"It holds {len(found)}."
        )
    return Collection.stored(found, lambda _: documents(_articles(found[0])))


def _articles(path: pathlib.Path) -> Iterator[tuple[str, list[str]]]:
    for where, row in read_rows(path):
        title, text = row.get("title"), row.get("text")
        listed = isinstance(text, list) and all(isinstance(s, str) for s in text)
        if not (isinstance(title, str) and (listed or isinstance(text, str))):
            raise InputError(f'{where}: a row needs a "title", and a "text" or list of sentences.')
        yield title, _sentences(row["text"])


def _sentences(text: str | list[str]) -> list[str]:
    return [s.strip() for s in (_SENTENCE_END.split(text) if isinstance(text, str) else text)]
