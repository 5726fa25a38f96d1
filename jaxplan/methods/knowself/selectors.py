"""Selectors pick the rule for a step. Only while training data is made do they see its label."""

import functools
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from jaxplan import History, InputError, LanguageModel
from jaxplan.core import markup, replies, turns
from jaxplan.core.asking import Questions, numbered
from jaxplan.core.progress import warn_once
from jaxplan.core.tools import Call, action_in, cue_for, listed_in
from jaxplan.knowledge.search import Index, MakeIndex, bm25_index
from jaxplan.knowledge.similarity import words
from jaxplan.methods.knowself import prompts
from jaxplan.methods.knowself.probe import Label
from jaxplan.methods.knowself.rules import Rule

NO_MATCH = Rule(turns.NOTHING_FOUND)


class Selector(Protocol):
    """Picks one of its `rules`, from the agent's query and the history."""

    rules: Sequence[Rule]

    async def select(
        self, history: History, label: Label | None = None, query: str = ""
    ) -> Rule: ...


class SearchSelector:
    """The rule whose title is the query, or else the nearest one in an index.

    An empty query stands for the last turn and observation. With a `history_weight`, those also
    decide among the rules that a query is near to, so a vague or garbled query does little harm.
    """

    def __init__(
        self, rules: Sequence[Rule], make_index: MakeIndex = bm25_index, history_weight: float = 0.0
    ) -> None:
        self.rules, self._make_index, self._history_weight = rules, make_index, history_weight
        self._titled: dict[str, Rule | None] = {}
        for rule in (rule for rule in rules if rule.title):
            title = rule.title.casefold()
            self._titled[title] = None if title in self._titled else rule

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        if (
            label
            and not query
            and (known := rule_for_cue(self.rules, label.advice.cue)) is not None
        ):
            return self.rules[known]
        if rule := self._titled.get(query.casefold()):
            return rule
        if not self.rules:
            return NO_MATCH
        nearness = self.nearness(history, query)
        return self.rules[int(nearness.argmax())] if nearness.any() or not query else NO_MATCH

    def nearness(self, history: History, query: str = "") -> np.ndarray:
        """How near each rule is, which is 0 if it has nothing to do with the query."""
        if not query:
            return self._index(recent_text(history))
        if not ((nearness := self._index(query)).any() and self._history_weight):
            return nearness
        recent = self._index(recent_text(history))
        return nearness / nearness.max() + self._history_weight * recent / (recent.max() or 1)

    @functools.cached_property
    def _index(self) -> Index:
        return self._make_index(tuple((rule.title, rule.text) for rule in self.rules))


def recent_text(history: History) -> str:
    """The last turn and what followed it."""
    said = (markup.with_calls(m.content, m.tool_calls) for m in turns.after_instruction(history))
    return " ".join(map(turns.without_asides, [turns.READY, *said][-2:]))


class PerTaskSelector:
    """Stands for a selector on the knowledge base that each task brings."""

    rules: Sequence[Rule] = ()

    def __init__(self, make: Callable[[Sequence[Rule]], Selector]) -> None:
        self.make = make

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        warn_once(
            "The agent asks for knowledge and finds none, since its task has no knowledge base. "
            "Give it a file of rules as eval.knowledge."
        )
        return NO_MATCH


def for_task(selector: Selector, entries: Mapping[str, str] | None) -> Selector:
    """The selector for a task with this knowledge base. One with rules of its own keeps them."""
    if entries is None or not isinstance(selector, PerTaskSelector):
        return selector
    if not isinstance(entries, Mapping):
        raise InputError("An environment's `knowledge` must be a dictionary of texts by title.")
    return (
        selector.make([_entry(*each) for each in entries.items()])
        if entries
        else SearchSelector([])
    )


@functools.lru_cache(maxsize=1 << 16)  # Tasks share most of their entries.
def _entry(title: str, text: str) -> Rule:
    if not (isinstance(title, str) and isinstance(text, str)):
        raise InputError(
            f"An environment's `knowledge` must hold texts, and has {title!r}: {text!r}."
        )
    return Rule(turns.without_markers(text), title=title)


class WrongSelector:
    """A control that gives any rule but the right one, to show whether the agent reads it."""

    def __init__(self, right: Selector) -> None:
        self.rules, self._right = right.rules, right

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        right = await self._right.select(history, label, query)
        others = [rule for rule in self.rules if rule.text != right.text] or [NO_MATCH]
        return await RandomSelector(others).select(history)


class RandomSelector:
    """A control, which shows whether it matters what a rule says."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        return random.Random(f"rule {turns.seed_of(history)}").choice(self.rules)


class LlmSelector:
    """The paper's selector. If its replies name no rule, that is logged and BM25 picks one."""

    def __init__(self, rules: Sequence[Rule], teacher: LanguageModel) -> None:
        self.rules, self._last_resort = rules, SearchSelector(rules)
        self._questions = Questions(teacher, "which rule to give")

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        hint = ""
        if label:
            wrong = label.attempted_action or "no action"
            hint = prompts.SELECTION_HINT.format(wrong=wrong, right=label.advice.action)
        hint += prompts.QUERY_HINT.format(query=query) if query else ""
        prompt = prompts.SELECT_RULE.format(
            episode=turns.transcript(history),
            hint=hint,
            rules=numbered([rule.text for rule in self.rules]),
        )
        rule = await self._questions.ask(prompt, self._parse, in_episode=label is None)
        return rule or await self._last_resort.select(history, label, query)

    def _parse(self, reply: str) -> Rule | None:
        # In small letters it must have a line of its own, since reasons name rules too.
        alone = (label for label, rest in replies.fields(reply, r"RULE\W{0,3}\d+") if not rest)
        numbers = re.findall(r"RULE\W*(\d{1,4})", "\n".join([reply, *alone]))
        numbers = numbers[-1:] or self._named_in_passing(replies.plain_answer(reply))
        in_range = len(numbers) == 1 and 1 <= int(numbers[0]) <= len(self.rules)
        return self.rules[int(numbers[0]) - 1] if in_range else None

    def _named_in_passing(self, answer: str) -> list[str]:
        """The rules that an answer quotes or numbers. Only if there is one is it the choice."""
        said = " ".join(words(answer))
        quoted = (n for n, r in enumerate(self.rules, 1) if " ".join(words(r.text)) in said)
        alone = re.findall(r"\A\W*(\d{1,4})\W*\Z", answer)
        named = re.findall(r"(?i)\brule[\W_]{0,3}(?:number |no\. ?)?(\d{1,4})\b", answer)
        return list({*map(str, quoted), *alone, *named})


class ToolSelector:
    """The notes on the tool that was called last, or before any, the one that fits the task."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        said = [m.content for m in turns.after_instruction(history) if m.role == "assistant"]
        called = (Call.parse(action_in(text) or "") for text in said[-1:])
        cues = [label.advice.cue] if label else []
        for cue in [*cues, *(cue_for(call.name) for call in called if call)]:
            if (known := rule_for_cue(self.rules, cue)) is not None:
                return self.rules[known]
        offered = set(map(cue_for, listed_in(turns.instruction_of(history))))
        rules = [rule for rule in self.rules if not rule.cues or offered & set(rule.cues)]
        if not any(rule.cues for rule in rules):
            raise InputError("The rules name none of this task's tools. Give a manual for them.")
        return await SearchSelector(rules).select(history, query=query)


def rule_for_cue(rules: Sequence[Rule], cue: str) -> int | None:
    """The index of the most specific rule that was learned from steps with this cue."""
    covering = [index for index, rule in enumerate(rules) if cue in rule.cues]
    return min(covering, key=lambda index: len(rules[index].cues), default=None)


SELECTORS = ("llm", "trained", "embedding", "bm25", "tool", "random")
