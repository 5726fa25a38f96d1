"""An editor that needs no LLM. It notes what cured an error, and guesses at silent failures."""

import collections
import dataclasses
import random
from collections.abc import Iterator, Sequence

from jaxplan import Episode
from jaxplan.core.tool_notes import AFTERWARDS, FIRST, Note, notes_in, with_notes
from jaxplan.core.tools import Exchange, exchanges, listed_in
from jaxplan.knowledge.manual import WORKFLOW_WORDS, Edit, Manual
from jaxplan.methods.synworld.search import Tried

_GUESSES, _LOSSES_PER_WIN = 3, 2


@dataclasses.dataclass(frozen=True)
class InducedEditor:
    """Edits by rule: orderings go into the workflow and formats into descriptions, if allowed."""

    descriptions: bool = True
    workflow: bool = True

    async def __call__(
        self, manual: Manual, episodes: Sequence[Episode], tried: Sequence[Tried], seed: int
    ) -> Edit:
        cured = _best_attested(manual, episodes)
        descriptions, workflow = dict[str, str](), manual.workflow
        for note in [*cured, *_guesses(manual, cured, episodes, tried, random.Random(seed))]:
            longer, is_ordering = with_notes(workflow, [note]), note.topic in (FIRST, AFTERWARDS)
            fits = self.workflow and len(longer.split()) <= WORKFLOW_WORDS
            if fits and (is_ordering or not self.descriptions):
                workflow = longer
            old = descriptions.get(note.tool, manual.tools[note.tool].description)
            corrects = any(said.topic == note.topic for said in notes_in(old))
            if self.descriptions and (corrects or workflow != longer):
                descriptions[note.tool] = with_notes(old, [note])
        return manual.changes(descriptions, workflow)


def _best_attested(manual: Manual, episodes: Sequence[Episode]) -> list[Note]:
    votes = collections.Counter(note for e in episodes for note in _cures(list(exchanges(e))))
    best: dict[tuple[str, str], Note] = {}
    for note, _ in votes.most_common():
        if note.tool in manual.tools and notes_in(str(note)) == [note]:
            best.setdefault((note.tool, note.topic), note)
    return list(best.values())


def _cures(calls: Sequence[Exchange]) -> Iterator[Note]:
    """What was done between a call that failed, and the next of that tool, which got further."""
    failures: dict[str, int] = {}
    for index, now in enumerate(calls):
        tool, failed = now.call.name, failures.pop(now.call.name, None)
        if not now.worked:
            failures[tool] = index
            yield from notes_in(now.reply)
        if failed is None or now.reply == calls[failed].reply:
            continue
        old = calls[failed].call.arguments
        changed = {name: new for name, new in now.call.arguments.items() if old.get(name) != new}
        yield from (Note(tool, name, new) for name, new in changed.items() if isinstance(new, str))
        if not changed and failed < index - 1 and calls[index - 1].worked:
            yield Note(tool, FIRST, calls[index - 1].call.name)


def _guesses(
    manual: Manual,
    cured: Sequence[Note],
    episodes: Sequence[Episode],
    tried: Sequence[Tried],
    rng: random.Random,
) -> Iterator[Note]:
    """Guesses that a tool needs a call after it, if it works in episodes that are mostly lost."""
    known = [*cured, *(note for name in manual.tools for note in notes_in(manual.notes_on(name)))]
    openers = {note.value for note in known if note.topic == FIRST}
    offered = {name for episode in episodes for name in listed_in(episode.instruction)}
    bare = {name for name in offered if not manual.tools[name].parameters.get("required")}
    failed = {
        note
        for each in tried
        if each.led_here or each.after <= each.before
        for text in (*each.edit.descriptions.values(), each.edit.workflow or "")
        for note in notes_in(text)
    }
    for tool in [tool for tool in _suspects(episodes) if tool not in bare][:_GUESSES]:
        options = [Note(tool, AFTERWARDS, other) for other in sorted(bare - openers)]
        options = [note for note in options if note not in known]
        if options := [note for note in options if note not in failed] or options:
            yield rng.choice(options)


def _suspects(episodes: Sequence[Episode]) -> list[str]:
    wins, losses = collections.Counter[str](), collections.Counter[str]()
    for episode in episodes:
        ended_well = {each.call.name: each.worked for each in exchanges(episode)}
        if episode.success:
            wins.update(ended_well.keys())
        elif episode.ending == "done" and all(ended_well.values()):
            losses.update(ended_well.keys())
    return [tool for tool, lost in losses.most_common() if lost > _LOSSES_PER_WIN * wins[tool]]
