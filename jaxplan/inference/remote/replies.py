"""Replies kept on disk. A file's name says what it cost, so a listing gives the tokens spent."""

import asyncio
import dataclasses
import hashlib
import itertools
import json
import re
from typing import Any, Self

from etils import epath

from jaxplan.core import files, hosts, markup, usage
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Saver
from jaxplan.core.replies import split_reasoning

_FILE_NAME = re.compile(r"([0-9a-f]{32})-([0-9]+)(-[0-9]+)?\.json")
_SECONDS_BETWEEN_LISTINGS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reply:
    """A generated text or a score. `stopped` says that the server reported a stop string.

    `filtered` is None in format version 1, where a filtered reply counted as `cut`. `thought` says
    that the server reported thinking, and `snapshot` is the model that it named.
    """

    text: str = ""
    cut: bool = False
    stopped: bool = False
    filtered: bool | None = None
    thought: bool = False
    had_room: bool = False
    snapshot: str = ""
    logprob: float = 0.0
    tokens_read: int
    tokens_written: int
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.tokens_read + self.tokens_written

    @property
    def answer(self) -> str:
        return split_reasoning(self.text)[1].strip()

    @property
    def shows_thinking(self) -> bool:
        has_only_begun = self.text.strip() == markup.THINK_OPEN
        return self.thought or has_only_begun or bool(split_reasoning(self.text)[0])

    def count_usage(self) -> Self:
        """Adds its tokens to the caller's usage, whether or not it was paid for just now."""
        usage.add(tokens_read=self.tokens_read, tokens_written=self.tokens_written)
        return self


def request_hash(request: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


class ReplyCache:
    """Keeps every reply that was paid for, so a request may have several. Readers skip bad ones.

    With no folder it keeps nothing, and only counts.
    """

    def __init__(self, folder: epath.Path | None = None) -> None:
        self._folder, self._spent = folder, 0
        self._counted: set[str] = set()
        self._names: dict[str, set[str]] = {}
        self._listings = Saver(self._list, _SECONDS_BETWEEN_LISTINGS)
        self._list()

    def tokens_spent(self) -> int:
        self._listings.save_if_due()  # Other hosts write here too.
        return self._spent

    async def read(self, digest: str) -> list[Reply]:
        if self._folder is None:
            return []
        paths = [self._folder / name for name in sorted(self._names.get(digest, ()))]
        return [await asyncio.to_thread(_read, path) for path in paths]

    async def write(self, digest: str, reply: Reply) -> None:
        if self._folder is None:
            self._spent += reply.tokens
            return
        endings = itertools.chain([""], map("-{}".format, itertools.count(2)))
        names = (f"{digest}-{reply.tokens}{ending}.json" for ending in endings)
        name = next(name for name in names if name not in self._counted)
        self._count(name, reply.tokens)  # Before the write, so that nothing is sent meanwhile.
        with hosts.alone():
            await asyncio.to_thread(
                files.write_json, self._folder / name, dataclasses.asdict(reply)
            )
        self._names.setdefault(digest, set()).add(name)

    def _list(self) -> None:
        if self._folder is None or not self._folder.exists():
            return
        for name in sorted(path.name for path in self._folder.iterdir()):
            if parts := _FILE_NAME.fullmatch(name):
                self._names.setdefault(parts[1], set()).add(name)
                self._count(name, int(parts[2]))

    def _count(self, name: str, tokens: int) -> None:
        if name not in self._counted:
            self._counted.add(name)
            self._spent += tokens


def _read(path: epath.Path) -> Reply:
    try:
        return Reply(**files.read_json(path))
    except TypeError:
        raise InputError(f"{path} is not a stored reply. Remove it.") from None
