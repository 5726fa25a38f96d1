"""Made-up offices, whose quirks are drawn anew for each task. Only notes and errors tell them."""

import dataclasses
import inspect
import random
from collections.abc import Iterable, Mapping

from jaxplan.core.tool_notes import AFTERWARDS, FIRST, Note, with_notes
from jaxplan.envs.office.books import JOBS, Books
from jaxplan.envs.office.quirks import Quirk, random_quirk

_IN_THE_WORKFLOW, _MISLEADING = 0.5, 0.2


@dataclasses.dataclass(frozen=True)
class Variant:
    """The quirks, and what is said of them."""

    quirks: Mapping[str, Quirk]
    descriptions: Mapping[str, str]
    workflow: str = ""

    def help_on(self, rng: random.Random) -> dict[str, str]:
        return descriptions_with(n for t, q in self.quirks.items() for n in q.notes(t, rng))


def descriptions_with(notes: Iterable[Note]) -> dict[str, str]:
    listed = list(notes)
    return {
        tool: with_notes(
            inspect.getdoc(getattr(Books, tool)) or "", (n for n in listed if n.tool == tool)
        )
        for tool in JOBS
    }


def documented_variant(rng: random.Random) -> Variant:
    """Draws an office with notes on its quirks. Where one is wrong or missing, an error tells."""
    quirks = {tool: random_quirk(tool, rng) for tool in JOBS}
    share = rng.choice((0.3, 0.9, 1.0))
    described, workflow = _wrong_notes(quirks, rng), list[Note]()
    orderings, formats = (rng.choice((0, 0, _IN_THE_WORKFLOW, 1)), rng.choice((0, 0, 0, 0, 0.7)))
    for note in (note for tool, quirk in quirks.items() for note in quirk.notes(tool, rng)):
        if note.topic == AFTERWARDS or rng.random() < share:
            moved = rng.random() < (orderings if note.topic in (FIRST, AFTERWARDS) else formats)
            (workflow if moved else described).append(note)
    return Variant(quirks, descriptions_with(described), with_notes("", workflow))


def bare_variant(rng: random.Random) -> Variant:
    quirks = {tool: random_quirk(tool, rng) for tool in JOBS}
    return Variant(quirks, descriptions_with(_wrong_notes(quirks, rng)))


def _wrong_notes(quirks: Mapping[str, Quirk], rng: random.Random) -> list[Note]:
    misled = [tool for tool in quirks if rng.random() < _MISLEADING]
    notes = (note for tool in misled for note in random_quirk(tool, rng).notes(tool, rng))
    return [note for note in notes if note.topic != AFTERWARDS]
