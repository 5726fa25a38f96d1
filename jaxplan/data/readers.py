"""Training data from a file, a folder of files or a TFDS data set, in any layout that we know."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation
from jaxplan.core.rows import rows_and_errors
from jaxplan.core.run_state import fresh_run
from jaxplan.core.turns import SITUATION_TOKENS
from jaxplan.data import splits
from jaxplan.data.layouts import MarkedBadError, Record, parse_rows
from jaxplan.data.sources import Source

_ERRORS_SHOWN = 3


class BadRows:
    """Refuses a bad row. Or, if the user has asked for that, counts it and goes on."""

    def __init__(self, *, skip: bool) -> None:
        self._skip, self.count = skip, 0

    def add(self, error: InputError) -> None:
        if not self._skip:
            raise error from None
        self.count += 1
        if self.count <= _ERRORS_SHOWN:
            logger.warning(f"Skipping {error}")

    def report(self, kept: int) -> None:
        if self.count:
            logger.warning(f"Skipped {counted(self.count, 'bad row')}, and kept {kept}.")


class ExampleFile:
    """The examples at a path, read anew on each pass. Every row is checked as it is opened.

    Rows that are marked bad are left out, and counted in `marked_bad`. Episodes that were not won
    are counted in `lost`. Training rows beside held-out ones are refused, unless `any_split`.
    `first_of` has the place of the first example of each kind.
    """

    def __init__(
        self,
        path: epath.PathLike,
        *,
        field: str | None = None,
        skip_bad_rows: bool = False,
        any_split: bool = False,
    ) -> None:
        self._path, self._field, self._gives_lost = path, field, True
        self._count = self.marked_bad = self.lost = 0
        self.first_of: dict[type[Record], str] = {}
        self._marked = {True: False, False: False}  # By whether the episodes were lost.
        self._source = Source(path, self._holds_examples)
        bad, first_marked = BadRows(skip=skip_bad_rows), None
        for row in self.rows():
            if isinstance(row, MarkedBadError):
                self.marked_bad, first_marked = self.marked_bad + 1, first_marked or row
            elif isinstance(row, InputError):
                bad.add(row)
            else:
                self._count += 1
                self.lost += is_lost(row)
                self.first_of.setdefault(type(row), row.source)
                self._marked[is_lost(row)] |= has_markers([row])
        if not (any_split or self._source.chosen) and splits.are_mixed(self._source.counts):
            raise self._several_splits()
        bad.report(self._count)
        marked = f"{counted(self.marked_bad, 'row')} marked bad, such as {first_marked}"
        if not self._count:
            cause = f", only {marked} Give it answers to imitate." if first_marked else "."
            raise InputError(f"{path} holds no examples{cause}")
        if first_marked:
            logger.info(f"Left out {marked}")

    def __iter__(self) -> Iterator[Record]:
        records = (row for row in self.rows() if not isinstance(row, InputError))
        return (record for record in records if self._gives_lost or not is_lost(record))

    def __len__(self) -> int:
        return self._count - (0 if self._gives_lost else self.lost)

    @property
    def has_markers(self) -> bool:
        return self._marked[False] or (self._gives_lost and self._marked[True])

    def rows(self) -> Iterator[Record | InputError]:
        """Each row's example, or the reason why it gives none."""
        for part in self._source.parts():
            yield from parse_rows(part, self._field)

    def without_lost(self) -> Self:
        """The same file, without the episodes that were not won."""
        won = copy.copy(self)
        won._gives_lost = False
        return won

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def check_for_training(self) -> None:
        """Refuses to train on several held-out splits, and warns if the data is a single one."""
        held_out = list(filter(splits.is_held_out, self._source.counts))
        if held_out and not self._source.chosen:
            if len(held_out) > 1:
                raise self._several_splits()
            logger.warning(f"All of {self._path} is the split {held_out[0]}. Don't test on that.")

    def _several_splits(self) -> InputError:
        counts = self._source.counts
        found = ", ".join(f"{count:,} of {split}" for split, count in counts.items())
        problem = f"{self._path} mixes rows of several splits: {found}."
        return splits.choose_one(self._path, problem, counts)

    def _holds_examples(self, file: epath.Path) -> bool:
        try:
            rows = parse_rows(rows_and_errors(file), self._field)
            return any(isinstance(row, Record | MarkedBadError) for row in rows)
        except InputError:
            return False


Records = Sequence[Record] | ExampleFile


@fresh_run()
def read_examples(
    path: epath.PathLike, *, field: str | None = None, skip_bad_rows: bool = False
) -> list[Record]:
    """All the examples at once."""
    return list(ExampleFile(path, field=field, skip_bad_rows=skip_bad_rows))


def has_markers(records: Records) -> bool:
    """Whether an assistant's turn has a situation token. A file is not read again for that."""
    if isinstance(records, ExampleFile):
        return records.has_markers
    said = (m.content for record in records for m in record.messages if m.role == "assistant")
    return any(token in text for text in said for token in SITUATION_TOKENS)


def is_lost(record: Record) -> bool:
    return isinstance(record, Conversation) and record.success is False


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
