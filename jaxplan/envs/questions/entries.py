"""A benchmark's row as it is kept in memory: its text, and the files that hold its images."""

import dataclasses
import hashlib
import pathlib
import re
from collections.abc import Sequence
from typing import Any

from jaxplan.core import files, hosts, images
from jaxplan.core.errors import InputError
from jaxplan.core.rows import Row
from jaxplan.envs.questions.answers import LETTERS
from jaxplan.envs.questions.env import Question


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One question of a benchmark. `where` names its file and row, and `answer` is a letter."""

    where: str
    kind: str
    text: str
    options: tuple[str, ...]
    answer: str
    image_files: tuple[pathlib.Path, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.options) <= len(LETTERS) or not all(self.options):
            fault = f"the options are {list(self.options)}, and must be 2 to 26 that are not empty"
            raise bad_row(self.where, fault)
        if self.answer not in (letters := list(LETTERS[: len(self.options)])):
            raise bad_row(self.where, f"the answer {self.answer!r} is none of {', '.join(letters)}")

    def question(self) -> Question:
        shown = tuple(map(self.image, self.image_files))
        return Question(self.text, shown, self.options, LETTERS.index(self.answer))

    def image(self, file: pathlib.Path) -> str:
        try:
            data = file.read_bytes()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"{self.where}: can't open the image {file} ({cause}). Put it there, or remove "
                "the row."
            ) from None
        number = self.image_files.index(file) + 1
        return images.from_bytes(data, f"{self.where}: image {number} ({file})")


def bad_row(where: str, fault: str) -> InputError:
    return InputError(f"{where}: {fault}. Mend or remove the row.")


def text_in(row: Row, column: str, where: str) -> str:
    if not (isinstance(value := row.get(column), str) and value.strip()):
        raise bad_row(where, f"{column!r} must hold text")
    return value.strip()


def list_in(row: Row, column: str, where: str) -> list[Any]:
    if not (isinstance(value := row.get(column), list) and value):
        raise bad_row(where, f"{column!r} must hold a list that is not empty")
    return value


def split_options(listing: str, mark: str) -> tuple[str, ...]:
    """The texts in "A: left, B: right", where `mark` is the colon. A text may hold commas."""
    pieces, rest = [], f" {listing}"
    for letter in LETTERS:
        piece, *after = re.split(rf"[\s,;]+{letter}{re.escape(mark)}", rest, maxsplit=1)
        pieces.append(piece.strip())
        if not after:
            break
        rest = after[0]
    return tuple(pieces[1:])


def unpacked(contents: Sequence[Any], where: str) -> tuple[pathlib.Path, ...]:
    """Copies a row's inline images to the cache, because a table can't be read one row at a time.

    Each is named by its hash, so rows share a file and none is ever out of date.
    """
    if not (folder := files.cache_folder("images")):
        raise InputError("There is nowhere to unpack the images. Set $XDG_CACHE_HOME.")
    paths = []
    for content in contents:
        # Hugging Face's `datasets` saves an image as {"bytes", "path"}.
        data = content.get("bytes") if isinstance(content, dict) else content
        if not isinstance(data, bytes):
            raise bad_row(where, "an image must be given as its bytes")
        paths.append(path := folder / hashlib.sha256(data).hexdigest())
        if not path.exists():
            with hosts.alone():
                files.write_bytes(path, data)
    return tuple(paths)
