"""Replies kept on disk. A file's name says what it cost, so a listing gives the tokens spent."""

import asyncio
import dataclasses
import hashlib
import json
import re
from typing import Any

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import Saver

_FILE_NAME = re.compile(r"([0-9a-f]{32})-([0-9]+)\.json")
_SECONDS_BETWEEN_LISTINGS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reply:
    """A generated text or a score. `stopped` says that the server reported a stop string."""

    text: str = ""
    cut: bool = False
    stopped: bool = False
    logprob: float = 0.0
    tokens_read: int
    tokens_written: int
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.tokens_read + self.tokens_written


def request_hash(request: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


class ReplyCache:
    """With no folder it keeps nothing, and only counts."""

    def __init__(self, folder: epath.Path | None = None) -> None:
        self._folder, self._spent = folder, 0
        self._counted: set[str] = set()
        self._names: dict[str, str] = {}
        self._listings = Saver(self._list, _SECONDS_BETWEEN_LISTINGS)
        self._list()

    def tokens_spent(self) -> int:
        self._listings.save_if_due()  # Other hosts write here too.
        return self._spent

    async def read(self, digest: str) -> Reply | None:
        if self._folder is None or digest not in self._names:
            return None
        path = self._folder / self._names[digest]
        record = await asyncio.to_thread(files.read_json, path)
        try:
            return Reply(**record)
        except TypeError:
            raise InputError(f"{path} is not a stored reply. Remove it.") from None

    async def write(self, digest: str, reply: Reply) -> None:
        if self._folder is None:
            self._spent += reply.tokens
            return
        name = f"{digest}-{reply.tokens}.json"
        self._count(name, reply.tokens)  # Before the write, so that nothing is sent meanwhile.
        with hosts.alone():
            await asyncio.to_thread(
                files.write_json, self._folder / name, dataclasses.asdict(reply)
            )
        self._names[digest] = name

    def _list(self) -> None:
        if self._folder is None or not self._folder.exists():
            return
        for name in sorted(path.name for path in self._folder.iterdir()):
            if parts := _FILE_NAME.fullmatch(name):
                self._names.setdefault(parts[1], name)
                self._count(name, int(parts[2]))

    def _count(self, name: str, tokens: int) -> None:
        if name not in self._counted:
            self._counted.add(name)
            self._spent += tokens
