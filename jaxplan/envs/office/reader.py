"""The office's expert, which does what the notes say and guesses where they fail."""

from collections.abc import Mapping, Sequence

from jaxplan.core.protocols import Expert
from jaxplan.core.records import Advice
from jaxplan.core.tool_notes import AFTERWARDS, FIRST, Note, notes_in, with_notes
from jaxplan.core.tools import FINISH, Call, Exchange, cue_for
from jaxplan.envs.office.books import VALUES
from jaxplan.envs.office.quirks import FORMATS, NOT_READY, OPENERS, REJECTED, readings, spelled
from jaxplan.envs.office.tasks import answer_in, wording


class Reader(Expert):
    """Knows the `shown` instruction and the `exchanges` so far, which its environment adds to.

    `help_on` has the full notes on each tool, which it reads only when a call has failed.
    """

    def __init__(
        self,
        jobs: Sequence[Call],
        shown: str,
        exchanges: Sequence[Exchange],
        help_on: Mapping[str, str] | None = None,
    ) -> None:
        self._jobs, self._exchanges, self._help_on = jobs, exchanges, help_on
        self._shown = notes_in(shown)

    def advise(self) -> Advice:
        start, answer = 0, None
        for number, job in enumerate(self._jobs, start=1):
            notes = {n.topic: n for n in self._shown if n.tool == job.name}
            stage, thought = FIRST, f"Job {number}. {wording(job)} Use {job.name}."
            thought = with_notes(thought, notes.values())
            for index in range(start, len(self._exchanges) + 1):
                if not (call := _next_call(job, notes, stage)):
                    start = index
                    break
                if index == len(self._exchanges):
                    return self._advice(job, thought or f"Now {call.name}.", call)
                last, thought = self._exchanges[index], ""
                if last.call.name == job.name and not last.worked:
                    before, (notes, thought) = notes.get(FIRST), self._revised(notes, last)
                    stage = FIRST if notes.get(FIRST) != before else job.name
                elif last.call.name == job.name:
                    stage, answer = AFTERWARDS, answer_in(last.reply)
                elif last.call == call:
                    stage = job.name if stage == FIRST else ""
        finish = Call(FINISH, {"answer": answer or "done"})
        return Advice("No job is left.", str(finish), "no job is left", "finish")

    def _advice(self, job: Call, thought: str, call: Call) -> Advice:
        remedy = (
            f"{job.name}: {self._help_on[job.name]}" if self._help_on else "do as its notes say"
        )
        return Advice(thought, str(call), cue_for(job.name), remedy)

    def _revised(self, notes: Mapping[str, Note], failed: Exchange) -> tuple[dict[str, Note], str]:
        """What it now holds about the tool, and the thought that says so."""
        tool = failed.call.name
        if self._help_on:
            told = notes_in(self._help_on[tool])
            return {note.topic: note for note in told}, with_notes(f"Use {tool}.", told)
        learned, thought = notes_in(failed.reply), "It says:"
        if failed.reply.endswith(NOT_READY):
            tried, openers = notes[FIRST].value if FIRST in notes else "nothing", list(OPENERS)
            following = (openers.index(tried) + 1) % len(openers) if tried in openers else 0
            learned, thought = [Note(tool, FIRST, openers[following])], f"I tried {tried}. Maybe"
        elif (name := failed.reply.partition(f"{REJECTED} ")[2].rstrip(".")) in VALUES:
            tried, way = failed.call.arguments[name], (_way(notes, name) + 1) % FORMATS
            learned = [Note(tool, name, spelled(name, VALUES[name][0], way))]
            thought = f'The {name} was "{tried}". Maybe'
        revised = {**notes, **{note.topic: note for note in learned}}
        return revised, with_notes(thought, learned) if learned else "Try again."


def _next_call(job: Call, notes: Mapping[str, Note], stage: str) -> Call | None:
    """A job's next call. `stage` is `FIRST`, the job's tool, `AFTERWARDS`, or empty when done."""
    if stage in (FIRST, AFTERWARDS) and stage in notes:
        return Call(notes[stage].value)
    if stage in (AFTERWARDS, ""):
        return None
    return Call(job.name, {p: spelled(p, v, _way(notes, p)) for p, v in job.arguments.items()})


def _way(notes: Mapping[str, Note], parameter: str) -> int:
    return readings(parameter)[notes[parameter].value][1] if parameter in notes else 0
