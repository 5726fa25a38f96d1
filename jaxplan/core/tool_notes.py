"""Notes on how to call a tool, in three fixed forms of sentence that a tiny model can learn."""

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
    """One fact about a tool: a tool to call `FIRST` or `AFTERWARDS`, or a parameter's format."""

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
    """Adds notes to a text. A new note replaces one on the same tool and topic."""
    kept = {(note.tool, note.topic): note for note in [*notes_in(text), *notes]}
    return _rewritten(text, kept.values())


def tidied(text: str) -> str:
    """Puts a text's notes in the order of use, each once, as a tiny model has learned them."""
    return _rewritten(text, dict.fromkeys(notes_in(text)))


def _rewritten(text: str, notes: Iterable[Note]) -> str:
    ordered = sorted(
        notes, key=lambda n: (n.tool, n.topic != FIRST, n.topic == AFTERWARDS, n.topic)
    )
    return one_line(" ".join([_NOTE.sub("", text), *map(str, ordered)]))
