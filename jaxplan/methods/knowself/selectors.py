"""Selectors pick the rule for a step. Only while training data is made do they see its label."""

import random
import re
from collections.abc import Callable, Sequence
from typing import Protocol

from jaxplan import History, InputError, LanguageModel
from jaxplan.core import replies, turns
from jaxplan.core.asking import ask, numbered
from jaxplan.core.bm25 import bm25s
from jaxplan.core.tools import Call, action_in, cue_for, listed_in
from jaxplan.knowledge.similarity import words
from jaxplan.methods.knowself import prompts
from jaxplan.methods.knowself.probe import Label
from jaxplan.methods.knowself.rules import Rule


class Selector(Protocol):
    async def select(self, history: History, label: Label | None = None) -> Rule: ...


class Bm25Selector:
    """The rule that shares the most telling words with the last turn and observation."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._index = bm25s().BM25()
        self._index.index([words(rule.text) for rule in rules], show_progress=False)

    async def select(self, history: History, label: Label | None = None) -> Rule:
        if label and (known := rule_for_cue(self._rules, label.advice.cue)) is not None:
            return self._rules[known]
        texts = [turns.READY, *(message.content for message in turns.after_instruction(history))]
        query = words(" ".join(map(turns.without_asides, texts[-2:])))
        return self._rules[int(self._index.get_scores(query).argmax()) if query else 0]


class RandomSelector:
    """A control, which shows whether it matters what a rule says."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    async def select(self, history: History, label: Label | None = None) -> Rule:
        return random.Random(f"rule {turns.seed_of(history)}").choice(self._rules)


class LlmSelector:
    """The paper's selector. If its replies name no rule, that is logged and BM25 picks one."""

    def __init__(self, rules: Sequence[Rule], teacher: LanguageModel) -> None:
        self._rules, self._teacher, self._last_resort = rules, teacher, Bm25Selector(rules)

    async def select(self, history: History, label: Label | None = None) -> Rule:
        hint = ""
        if label:
            wrong = label.attempted_action or "no action"
            hint = prompts.SELECTION_HINT.format(wrong=wrong, right=label.advice.action)
        prompt = prompts.SELECT_RULE.format(
            episode=turns.transcript(history),
            hint=hint,
            rules=numbered([rule.text for rule in self._rules]),
        )
        rule = await ask(
            self._teacher, prompt, self._parse, about="which rule to give", in_episode=label is None
        )
        return rule or await self._last_resort.select(history, label)

    def _parse(self, reply: str) -> Rule | None:
        # In small letters it must have a line of its own, since reasons name rules too.
        alone = (label for label, rest in replies.fields(reply, r"RULE\W{0,3}\d+") if not rest)
        numbers = re.findall(r"RULE\W*(\d{1,4})", "\n".join([reply, *alone]))
        in_range = numbers and 1 <= int(numbers[-1]) <= len(self._rules)
        return self._rules[int(numbers[-1]) - 1] if in_range else None


class ToolSelector:
    """The notes on the tool that was called last, or before any, the one that fits the task."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    async def select(self, history: History, label: Label | None = None) -> Rule:
        said = [m.content for m in turns.after_instruction(history) if m.role == "assistant"]
        called = (Call.parse(action_in(text) or "") for text in said[-1:])
        cues = [label.advice.cue] if label else []
        for cue in [*cues, *(cue_for(call.name) for call in called if call)]:
            if (known := rule_for_cue(self._rules, cue)) is not None:
                return self._rules[known]
        offered = set(map(cue_for, listed_in(turns.instruction_of(history))))
        rules = [rule for rule in self._rules if not rule.cues or offered & set(rule.cues)]
        if not any(rule.cues for rule in rules):
            raise InputError("The rules name none of this task's tools. Give a manual for them.")
        return await Bm25Selector(rules).select(history)


def rule_for_cue(rules: Sequence[Rule], cue: str) -> int | None:
    """The index of the most specific rule that was learned from steps with this cue."""
    covering = [index for index, rule in enumerate(rules) if cue in rule.cues]
    return min(covering, key=lambda index: len(rules[index].cues), default=None)


UNTRAINED: dict[str, Callable[[Sequence[Rule]], Selector]] = {
    "bm25": Bm25Selector,
    "tool": ToolSelector,
    "random": RandomSelector,
}
SELECTORS = ("llm", "trained", *UNTRAINED)
