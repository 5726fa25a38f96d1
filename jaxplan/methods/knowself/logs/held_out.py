"""Tests an agent on logs that it has not trained on, one step at a time."""

import asyncio
import dataclasses
import random
import statistics
from collections.abc import Iterator, Sequence

from jaxplan import Episode, Sampling, Step
from jaxplan.core import markup, turns
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.records import Conversation
from jaxplan.core.responses import Request, Response
from jaxplan.methods.knowself.logs.actions import action_of, does_the_same
from jaxplan.methods.knowself.logs.agent import HandbookAgent, help_in
from jaxplan.methods.knowself.logs.labels import Need
from jaxplan.methods.knowself.logs.logbook import steps_of
from jaxplan.methods.knowself.logs.variations import Variations, swapped, swapped_log
from jaxplan.methods.knowself.rules import Rule

LOGS, HELD_OUT, CHANGED = "logs", "held_out", "changed"
ABOUT = "held-out logs, whose reward is the share of actions that match, and won if all do"


@dataclasses.dataclass(frozen=True)
class Split:
    """Some logs, and the handbook that they follow."""

    name: str
    logs: Sequence[Conversation]
    rules: Sequence[Rule]

    def changed(self, needs: Sequence[Sequence[Need]], variations: Variations) -> "Split":
        """The logs that take a fact from the handbook, once those facts have been edited."""
        edits: dict[int, dict[str, str]] = {}
        rng, logs = random.Random(0), []
        for log, own in zip(self.logs, needs, strict=True):
            for need in own:
                new = variations.new_facts(log, need, rng)
                edits[need.entry] = new | edits.get(need.entry, {})
        for log, own in zip(self.logs, needs, strict=True):
            swaps = {old: new for need in own for old, new in edits[need.entry].items()}
            logs += [edited] if (edited := swapped_log(log, swaps)) != log else []
        rules = (
            dataclasses.replace(r, text=swapped(r.text, edits.get(n, {})))
            for n, r in enumerate(self.rules)
        )
        return Split(CHANGED, logs, list(rules))


def judged_steps(log: Conversation) -> list[int]:
    """Words can be right in many ways, so they are judged only in a log that has no action."""
    return [n for n in steps_of(log) if action_of(log.messages[n])] or steps_of(log)


async def respond_at(agent: HandbookAgent, log: Conversation, step: int) -> Response | None:
    """The agent's turn after the log's own history, or None if that doesn't fit."""
    chat = Conversation(log.messages[:step], tools=log.tools or tuple(agent.layout.tools))
    try:
        return await agent.respond(Request(chat, Sampling(max_tokens=agent.max_tokens)))
    except ContextOverflowError:
        return None


async def follow(agent: HandbookAgent, log: Conversation, split: str, number: int) -> Episode:
    """An episode in which each step has the log's history, whatever the agent did before."""
    places = steps_of(log)
    # The last goes first, because its prompt holds all the others.
    found = await asyncio.gather(*(respond_at(agent, log, step) for step in places[::-1]))
    said = {step: each for step, each in zip(places, found[::-1], strict=True) if each}
    right = {n for n in said if does_the_same(said[n].message, log.messages[n])}
    share = statistics.fmean(step in right for step in judged_steps(log))
    counts = {
        "tokens_read": sum(each.prompt_tokens for each in said.values()),
        "tokens_written": sum(each.completion_tokens for each in said.values()),
    }
    return Episode(
        *(LOGS, split, f"{log.task or 'log'} #{number}", "all", share, share == 1),
        steps=tuple(_steps(log, said)),
        ending="done" if len(said) == len(places) else "context_limit",
        instruction=turns.instruction_of(log.messages),
        counts=counts,
    )


def _steps(log: Conversation, said: dict[int, Response]) -> Iterator[Step]:
    for step, response in said.items():
        turn = response.message
        yield Step(
            *(log.messages[step - 1].content, markup.with_calls(turn.content, turn.tool_calls)),
            action_of(turn),
            help=help_in(response),
            reasoning=turn.reasoning,
            tool_calls=turn.tool_calls,
        )
