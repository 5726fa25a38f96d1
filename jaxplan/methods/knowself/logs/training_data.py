"""Rows to train on. A lookup is in the turn that is learned, and never in the history before it."""

import asyncio
import dataclasses
import random
from collections.abc import Iterator, Sequence

from jaxplan import Message
from jaxplan.core import turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.records import Conversation, Pair
from jaxplan.methods.knowself.logs.actions import action_of, does_the_same
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.held_out import respond_at
from jaxplan.methods.knowself.logs.labels import Need
from jaxplan.methods.knowself.logs.logbook import closed, steps_of
from jaxplan.methods.knowself.logs.variations import Variations, swapped, swapped_log
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import NO_MATCH
from jaxplan.methods.knowself.training_data import Scored, only_its_opening, with_unscored_rule


@dataclasses.dataclass(frozen=True)
class Lesson:
    """A log with the lookups that it needs. `texts` has the entries that those give."""

    log: Conversation
    needs: Sequence[Need]
    texts: dict[int, str]

    @classmethod
    def of(cls, log: Conversation, needs: Sequence[Need], texts: Sequence[str]) -> "Lesson":
        return cls(log, needs, {need.entry: texts[need.entry] for need in needs})

    def varied(self, variations: Variations, rng: random.Random) -> "Lesson":
        swaps = variations.swaps(self.log, self.needs, rng)
        return Lesson(
            swapped_log(self.log, swaps),
            [dataclasses.replace(need, query=swapped(need.query, swaps)) for need in self.needs],
            {entry: swapped(text, swaps) for entry, text in self.texts.items()},
        )

    def handbook(self, rules: Sequence[Rule]) -> list[Rule]:
        """The entries as they are for this lesson."""
        return [
            Rule(self.texts[n]) if self.texts.get(n, r.text) != r.text else r
            for n, r in enumerate(rules)
        ]

    def length(self, chat: ChatFormat) -> int:
        """At least as many tokens as its longest row has."""
        lookups = (len(chat.encode(f"{n.query} {self.texts[n.entry]}")) for n in self.needs)
        return len(chat.prompt(closed(self.log.messages), self.log.tools)) + max(lookups, default=0)

    def marked(self, step: int, chat: ChatFormat) -> Message:
        """The turn as it is learned. After a lookup it has no thinking, since that has the fact."""
        turn = self.log.messages[step]
        for need in (need for need in self.needs if need.step == step):
            return _after_a_lookup(turn, need.query, self.texts[need.entry], chat)
        return turn

    def rows(self, chat: ChatFormat) -> Iterator[Conversation]:
        """A row for each lookup, and one for all the other turns. They share a forest."""
        messages, asking = self.log.messages, {need.step for need in self.needs}
        for step in sorted(asking):
            history = (message.unlearned() for message in messages[:step])
            yield Conversation((*history, self.marked(step, chat)), tools=self.log.tools)
        if plain := [step for step in steps_of(self.log) if step not in asking]:
            own = (
                m if n in plain else m.unlearned() for n, m in enumerate(messages[: plain[-1] + 1])
            )
            yield Conversation(tuple(own), tools=self.log.tools)


async def collect_pairs(lesson: Lesson, agent: HandbookAgent) -> list[Pair]:
    """A pair for each step at which the agent asks wrongly, or acts otherwise than the log."""
    log, chat, pairs = lesson.log, agent.engine.model.chat, []
    asking, steps = {need.step for need in lesson.needs}, steps_of(log)[::-1]
    for step, said in zip(
        steps, await asyncio.gather(*(respond_at(agent, log, n) for n in steps)), strict=True
    ):
        if not said or said.cut or not (text := chat.spelled(said.message)):
            continue
        logged, rejected = log.messages[step], Message("assistant", text)
        for lookup in said.lookups:
            rejected = _after_a_lookup(
                said.message, lookup.query, lookup.text or NO_MATCH.text, chat
            )
        if bool(said.lookups) != (step in asking):
            rejected = only_its_opening(rejected.content)
        elif does_the_same(said.message, logged) or not action_of(logged):
            continue
        pairs.append(
            Pair(log.messages[:step], (lesson.marked(step, chat),), (rejected,), tools=log.tools)
        )
    return pairs


def _after_a_lookup(turn: Message, query: str, entry: str, chat: ChatFormat) -> Message:
    text = turns.knowledge_opening(entry, query) + chat.spelled(turn)
    return with_unscored_rule(text, Scored(rule=False))
