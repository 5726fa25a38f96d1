"""Three forms of sentence about a tool, which are all that a tiny model can read or be told."""

import dataclasses
import re
from collections.abc import Iterable

from jaxplan.core.tools import NAME, one_line

FIRST, AFTERWARDS = "<first>", "<afterwards>"

_NOTE = re.compile(
    rf'(?<!\S)({NAME}) (?:needs ({NAME}) (first|afterwards)|takes (\w+) like "([^"]*)")\.'
)


@dataclasses.dataclass(frozen=True)
class Note:
    """`topic` is `FIRST` or `AFTERWARDS`, with another tool, or a parameter, with an example."""

    tool: str
    topic: str
    value: str

    def __str__(self) -> str:
        if self.topic in (FIRST, AFTERWARDS):
            return f"{self.tool} needs {self.value} {self.topic.strip('<>')}."
        return f'{self.tool} takes {self.topic} like "{self.value}".'


def notes_in(text: str) -> list[Note]:
    return [
        Note(tool, f"<{when}>", other) if when else Note(tool, parameter, example)
        for tool, other, when, parameter, example in _NOTE.findall(text)
    ]


def with_notes(text: str, notes: Iterable[Note]) -> str:
    """A new note takes the place of one on the same tool and topic."""
    kept = {(note.tool, note.topic): note for note in [*notes_in(text), *notes]}
    return _rewritten(text, kept.values())


def tidied(text: str) -> str:
    """Each note once, and in the order of use, which is the one that a tiny model has learned."""
    return _rewritten(text, dict.fromkeys(notes_in(text)))


def _rewritten(text: str, notes: Iterable[Note]) -> str:
    ordered = sorted(
        notes, key=lambda n: (n.tool, n.topic != FIRST, n.topic == AFTERWARDS, n.topic)
    )
    return one_line(" ".join([_NOTE.sub("", text), *map(str, ordered)]))
