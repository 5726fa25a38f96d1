"""A list that holds more than memory does."""

import array
import pickle
import tempfile
import weakref
from typing import Generic, TypeVar

import zstandard

from jaxplan.core import files

Item = TypeVar("Item")

_BYTES_IN_MEMORY = 1 << 26


def packed(item: object) -> bytes:
    """Unlike zlib, Zstandard sees that the sequences of a long chat repeat each other."""
    return zstandard.compress(pickle.dumps(item), 1)


class DiskList(Generic[Item]):
    """A list of compressed items, which moves to a temporary file once it is large."""

    def __init__(self) -> None:
        # Not /tmp, which is often memory too.
        self._folder = str(files.cache_folder("spool") or tempfile.gettempdir())
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array.array("q", [0])

    def append(self, item: bytes) -> None:
        """Takes what `packed` has made of an item."""
        with files.naming_a_full_disk(f"tokenised examples in {self._folder}"):
            self._file.seek(self._offsets[-1])
            self._file.write(item)
            self._file.flush()
        self._offsets.append(self._file.tell())

    def __getitem__(self, index: int) -> Item:
        start, end = self._offsets[index : index + 2]
        self._file.seek(start)
        return pickle.loads(zstandard.decompress(self._file.read(end - start)))
