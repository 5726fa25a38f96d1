"""Two writers of WKM's knowledge: an LLM, as in the paper, and induction from the expert."""

import asyncio
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol

from jaxplan import Episode, History, LanguageModel
from jaxplan.core import turns
from jaxplan.core.asking import Questions, prose
from jaxplan.knowledge.similarity import words
from jaxplan.methods.wkm.agent import KNOWLEDGE_TOKENS
from jaxplan.methods.wkm.state_base import Transition

# The prompts are model-written.
_TASK = """\
Here are two attempts at one task.

The expert's, which succeeded:
{expert}

Another agent's:
{explored}

Compare them, and write a plan for this task in at most 60 words: the steps in order, and what to \
avoid. Don't say where things turned out to be. Reply with the plan alone."""
_STATE = """\
An agent is partway through a task.

{episode}

In at most 40 words, sum up where things stand: what is done, and what the last observation \
shows. Don't give the next action. Reply with the summary alone."""

_WORDS_IN_A_STEP = 5
_SMALL_WORDS = {"a", "an", "and", "at", "for", "from", "in", "is", "of", "on", "the", "to", "with"}


@dataclasses.dataclass(frozen=True)
class Demonstrated:
    """An expert's episode, with its reason for each step."""

    messages: History
    cues: Sequence[str]

    @property
    def actions(self) -> list[str]:
        return turns.actions_in(self.messages)


class KnowledgeWriter(Protocol):
    """Writes task and state knowledge. It returns None for a reply that could not be used."""

    async def task(self, expert: Demonstrated, explored: Episode) -> str | None: ...

    async def state(self, expert: Demonstrated, step: int) -> str | None:
        """Where things stand before that step, counted from 0."""


class LlmWriter:
    def __init__(self, model: LanguageModel) -> None:
        self._plans = Questions(model, "task knowledge", max_tokens=KNOWLEDGE_TOKENS)
        self._states = Questions(model, "state knowledge", max_tokens=KNOWLEDGE_TOKENS)

    async def task(self, expert: Demonstrated, explored: Episode) -> str | None:
        prompt = _TASK.format(expert=turns.transcript(expert.messages), explored=explored)
        return await self._plans.ask(prompt, prose)

    async def state(self, expert: Demonstrated, step: int) -> str | None:
        end = turns.task_start(expert.messages) + 1 + 2 * step
        so_far = turns.transcript(expert.messages[:end])
        return await self._states.ask(_STATE.format(episode=so_far), partial(_summary, so_far))


def _summary(episode: str, reply: str) -> str | None:
    """A small teacher may copy the episode's opening, or go on to play the next action."""
    summary = prose(reply.partition("Action:")[0])
    is_a_copy = summary and " ".join(words(episode)).startswith(" ".join(words(summary)))
    return None if is_a_copy else summary


class InducedWriter:
    """Writes knowledge from the expert's actions and reasons, with no LLM."""

    async def task(self, expert: Demonstrated, explored: Episode) -> str | None:
        """The expert's steps in the task's own words, and the first that a loser left out."""
        opening = turns.task_of(expert.messages)
        plan = outline(opening, expert.actions)
        tried = outline(opening, (step.action or "" for step in explored.steps))
        missed = [] if explored.success else [step for step in plan if step not in tried]
        return induced_plan(plan, missed[:1])

    async def state(self, expert: Demonstrated, step: int) -> str | None:
        return induced_state(expert.cues[step])


def induced_plan(plan: Sequence[str], missed: Iterable[str]) -> str:
    reminders = "".join(f" Do not forget to {step}." for step in missed)
    return f"The steps are: {', then '.join(plan) or 'as usual'}.{reminders}"


def induced_state(cue: str) -> str:
    return turns.without_markers(f"Now {cue}.")


def outline(opening: str, actions: Iterable[str]) -> list[str]:
    """The actions that name something in the task, cut down to that. Of equal ones, the last."""
    known = set(words(turns.task_line(opening))) - _SMALL_WORDS
    steps = []
    for action in actions:
        verb, *rest = words(action) or [""]
        if named := [word for word in rest if word in known][:_WORDS_IN_A_STEP]:
            steps.append(" ".join([verb, *named]))
    return list(dict.fromkeys(reversed(steps)))[::-1]


async def write_knowledge(
    writer: KnowledgeWriter, expert: Demonstrated, explored: Episode
) -> list[str | None]:
    """The task knowledge, and then the state knowledge before each later step."""
    states = (writer.state(expert, step) for step in range(1, len(expert.actions)))
    return await asyncio.gather(writer.task(expert, explored), *states)


def transitions(episode: History, knowledge: Sequence[str | None]) -> Iterator[Transition]:
    actions = itertools.pairwise(turns.actions_in(episode))
    for state, (previous, following) in zip(knowledge[1:], actions, strict=True):
        if state is not None:
            yield Transition(state, previous, following)
