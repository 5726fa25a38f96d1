"""The entry that a logged step needs is the one that most raises its turn's log-probability."""

import collections
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxplan import History, Message, Model
from jaxplan.core import markup, turns
from jaxplan.core.bm25 import bm25s
from jaxplan.core.chat import ScoredTokens
from jaxplan.core.records import Conversation
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.scoring import score_examples
from jaxplan.knowledge.similarity import words
from jaxplan.methods.knowself.logs.logbook import steps_of
from jaxplan.methods.knowself.selectors import SearchSelector, recent_text

_SHARED_WORDS, _MOST_WORDS, _COMMON_SHARE = 4, 8, 0.34


@dataclasses.dataclass(frozen=True)
class Need:
    """The turn `step` of a log asks for the handbook's `entry` with `query`."""

    step: int
    entry: int
    query: str
    worth: float = 0.0


class Candidates:
    """Finds the entries that a step may need. Unlike the agent, it may see the logged turn."""

    def __init__(self, selector: SearchSelector, count: int) -> None:
        self._selector, self._count = selector, count
        self._entries = collections.Counter(w for r in selector.rules for w in set(words(r.text)))

    def __call__(self, log: Conversation, step: int) -> list[Need]:
        """The likeliest comes first."""
        history, turn = log.messages[:step], said_in(log.messages[step : step + 1])
        recent = recent_text(history)
        asked = said_in(m for m in turns.after_instruction(history) if m.role == "user")
        orders = (
            np.argsort(-self._selector.nearness((), text), kind="stable")[: self._count].tolist()
            for text in (f"{recent} {turn}", f"{asked} {turn}", f"{recent} .", f"{turn} .")
        )
        entries = list(dict.fromkeys(itertools.chain(*zip(*orders, strict=True))))[: self._count]
        return [Need(step, entry, self._query(entry, history, turn)) for entry in entries]

    def _query(self, entry: int, history: History, turn: str) -> str:
        """The entry's rare words that the history has, so that a new one's can be copied too.

        If those don't find it, more of its words follow, but none that the turn takes from it.
        """
        rule, most = self._selector.rules[entry], max(1, _COMMON_SHARE * len(self._selector.rules))
        own = sorted(dict.fromkeys(words(rule.text)), key=self._entries.__getitem__)
        own = [word for word in own if word not in stop_words()]
        spelled = {
            w.lower(): w for w in re.findall(r"\w+", said_in(turns.after_instruction(history)))
        }
        shared = [word for word in own if word in spelled and self._entries[word] <= most]
        query = [spelled[word] for word in spelled if word in shared[:_SHARED_WORDS]]
        taken = {*words(turn), *shared[:_SHARED_WORDS]}
        more = (word for word in dict.fromkeys([*words(rule.title), *own]) if word not in taken)
        for word in itertools.islice(more, _MOST_WORDS - len(query)):
            if query and self._selector.nearness(history, " ".join(query)).argmax() == entry:
                break
            query.append(word)
        return " ".join(query)


@dataclasses.dataclass(frozen=True)
class Labeller:
    """Scores a step with each candidate and with none. They share its history, in one forest."""

    model: Model
    texts: Sequence[str]
    candidates: Candidates
    packing: PackingConfig
    least_worth: float

    def __call__(self, logs: Sequence[Conversation]) -> list[list[Need]]:
        """For each log, the steps whose best entry is worth enough."""
        steps = [(n, self.candidates(log, s)) for n, log in enumerate(logs) for s in steps_of(log)]
        examples = [example for n, own in steps for example in self._examples(logs[n], own, n)]
        scores = iter(score_examples(self.model, examples, self.packing)[:, 0].tolist())
        needs: list[list[Need]] = [[] for _ in logs]
        for n, own in steps:
            # The turn alone is scored given that the model does not ask.
            alone = next(scores) - math.log(max(-math.expm1(next(scores)), 1e-6))
            worths = [dataclasses.replace(need, worth=next(scores) - alone) for need in own]
            best = max(worths, key=lambda need: need.worth)
            if best.worth >= self.least_worth and not self._is_a_reminder(logs[n], best, needs[n]):
                needs[n].append(best)
        return needs

    def _is_a_reminder(self, log: Conversation, need: Need, earlier: Sequence[Need]) -> bool:
        """Whether the entry was looked up before, and the history has all that the turn takes."""
        turn = set(words(said_in([log.messages[need.step]])))
        before = set(words(said_in(log.messages[: need.step])))
        taken = turn & set(words(self.texts[need.entry])) - stop_words()
        return bool(taken) and taken <= before and any(n.entry == need.entry for n in earlier)

    def _examples(
        self, log: Conversation, needs: Sequence[Need], episode: int
    ) -> Iterator[Example]:
        chat, step = self.model.chat, needs[0].step
        prompt, turn = chat.prompt(log.messages[:step], log.tools), chat.spelled(log.messages[step])
        endings = [(list[int](), chat.encode(text)) for text in (turn, turns.KNOWLEDGE)]
        for need in needs:
            opening = turns.knowledge_opening(self.texts[need.entry], need.query)
            read = chat.encode(opening)
            endings.append((read, chat.encode(opening + turn)[len(read) :]))
        for read, scored in endings:
            tokens = np.array(prompt + read + scored, np.int32)
            weights = (np.arange(len(tokens)) >= len(tokens) - len(scored)).astype(np.float32)
            yield Example(((ScoredTokens(tokens, weights),),), episode)


def said_in(messages: Iterable[Message]) -> str:
    return "\n".join(markup.with_calls(each.content, each.tool_calls) for each in messages)


@functools.cache
def stop_words() -> frozenset[str]:
    return frozenset(bm25s().stopwords.STOPWORDS_EN_PLUS)
