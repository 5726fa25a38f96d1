"""The rows at a path: of a file, a folder or a TFDS data set, and of one split of them."""

import collections
import hashlib
from collections.abc import Callable, Iterator

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import unknown
from jaxplan.core.progress import logger
from jaxplan.core.rows import Rows, rows_and_errors
from jaxplan.data import datasets, folders, splits


class Source:
    """What `PATH`, `PATH:SPLIT` or `PATH:SPLIT+SPLIT` stands for.

    After a whole pass, `counts` has the rows of each split in the files, chosen or not.
    """

    def __init__(self, path: epath.PathLike, holds_examples: Callable[[epath.Path], bool]) -> None:
        path = path if files.in_bucket(path) else epath.Path(path).expanduser()
        self.counts = collections.Counter[str]()
        self._dataset = datasets.locate(path)
        self.path, named = datasets.with_split(path)
        self.chosen = named.split("+") if named else []
        self._files, self._picked = [folders.DataFile(self.path)], False
        if self.path.is_dir() and not self._dataset:
            self._pick_files(holds_examples)

    def parts(self) -> Iterator[Rows]:
        """The rows of each file in turn."""
        if self._dataset:
            yield self._dataset.rows()
            return
        counts = collections.Counter[str]()
        yield from (self._rows(file, counts) for file in self._files)
        self.counts = counts
        for split in self.chosen:
            if self.counts and split not in self.counts:
                raise unknown(f"split of {self.path}:", split, self.counts)

    def fingerprint(self) -> str:
        """A hash of the files that are read, and of the choice among their rows."""
        paths = self._dataset.shards() if self._dataset else [file.path for file in self._files]
        hashes = list(map(files.sha256, paths))
        if self.chosen and self.counts.keys() - self.chosen:
            hashes += sorted(self.chosen)
        if len(hashes) == 1:
            return hashes[0]
        return hashlib.sha256("".join(hashes).encode()).hexdigest()

    def _pick_files(self, holds_examples: Callable[[epath.Path], bool]) -> None:
        self._files, others = folders.files_in(self.path, holds_examples)
        if others:
            logger.warning(f"Not reading {folders.listed(self.path, others)} in {self.path}.")
        names, wanted = {file.split for file in self._files}, self.chosen
        if not wanted and (default := folders.default_split(self.path, self._files)):
            wanted, rest = [default], ", ".join(sorted(names - {default}))
            logger.info(f"Reading the split {default} of {self.path}, and not {rest}.")
        if wanted and len(names) > 1:
            if missing := [split for split in wanted if split not in names]:
                raise unknown(f"split of {self.path}:", missing[0], names)
            self._files, self._picked = [file for file in self._files if file.split in wanted], True

    def _rows(self, file: folders.DataFile, counts: collections.Counter[str]) -> Rows:
        for where, row in rows_and_errors(file.path):
            if isinstance(row, dict):
                counts[split := self._split(splits.split_of(row), file.split)] += 1
                if self.chosen and split not in self.chosen:
                    continue
            yield where, row

    def _split(self, of_row: str, of_file: str) -> str:
        """Decides a row's split. If its file has one, the row's own can only hold it out."""
        if self._picked and (splits.is_held_out(of_file) or not splits.is_held_out(of_row)):
            return of_file
        # Files that belong together are one split, whichever topics they are named for.
        return of_row or (of_file if self.chosen or splits.is_held_out(of_file) else splits.TRAIN)
