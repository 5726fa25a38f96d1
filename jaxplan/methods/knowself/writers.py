"""Two rule writers: an LLM, as in the paper, and induction from the expert's reasons."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence

from jaxplan import Advice, LanguageModel
from jaxplan.core import replies, turns
from jaxplan.core.asking import Questions, numbered
from jaxplan.core.decoration import without_bullet
from jaxplan.core.progress import logger
from jaxplan.knowledge.similarity import rouge_l
from jaxplan.methods.knowself import prompts
from jaxplan.methods.knowself.probe import Case, ProbedEpisode
from jaxplan.methods.knowself.rules import Rule

_NUMBER = r"(?: ?RULES?)?[ _#<(\[]{0,3}\d+[>)\]]?"
_NEW, _UPDATE = "NEW(?: RULE)?", f"UPDATED?{_NUMBER}"
_MERGE = rf"MERGED?{_NUMBER}(?: ?(?:[,&+]|AND|WITH))?{_NUMBER}"


class InducedWriter:
    """Failures with one cue make one rule, which also warns against the verbs that were tried."""

    async def learn(self, rules: list[Rule], failure: Case) -> list[Rule]:
        new = induced_rule(failure.label.advice, failure.label.attempted_action)
        for index, rule in enumerate(rules):
            if rule.kind == "error" and new.cues[0] in rule.cues:
                return _replaced(rules, [index], _worded(_combined("", [rule, new])))
        return [*rules, new]

    async def summarise(self, rules: list[Rule], success: ProbedEpisode) -> list[Rule]:
        verbs = (turns.first_word(label.advice.action) for label in success.labels)
        text = f"When the task is of this kind, the steps are to {_in_order(verbs)}."
        return [*rules, _process_rule(text, success)]

    async def merge(self, rules: list[Rule]) -> list[Rule]:
        def overlap(pair: tuple[int, int]) -> tuple[bool, float]:
            a, b = (rules[index] for index in pair)
            words, others = (set(" ".join(rule.remedies).split()) for rule in (a, b))
            return a.kind == b.kind, len(words & others) / len(words | others)

        pair = max(itertools.combinations(range(len(rules)), 2), key=overlap)
        merged = _combined(" ".join(rules[i].text for i in pair), [rules[i] for i in pair])
        return _replaced(rules, pair, _worded(merged) if len(merged.remedies) == 1 else merged)


class LlmWriter:
    """Has a teacher write the rules. A reply that is not in the asked form is never used."""

    def __init__(self, teacher: LanguageModel) -> None:
        self._questions = Questions(teacher, "a rule")

    async def learn(self, rules: list[Rule], failure: Case) -> list[Rule]:
        label = failure.label
        prompt = prompts.WRITE_RULE.format(
            episode=turns.transcript(failure.history),
            wrong=label.attempted_action or "no action",
            right=label.advice.action,
            rules=numbered([rule.text for rule in rules]),
        )
        if not (edit := await self._ask(prompt, f"{_NEW}|{_UPDATE}", rules)):
            return rules
        indices = sorted({*edit[0], *(n for n, rule in enumerate(rules) if rule.text == edit[1])})
        sources = [*(rules[index] for index in indices), induced_rule(label.advice, None)]
        return _replaced(rules, indices, _combined(edit[1], sources))

    async def summarise(self, rules: list[Rule], success: ProbedEpisode) -> list[Rule]:
        prompt = prompts.WRITE_PROCESS.format(episode=turns.transcript(success.messages))
        edit = await self._ask(prompt, _NEW, rules)
        return [*rules, _process_rule(edit[1], success)] if edit else rules

    async def merge(self, rules: list[Rule]) -> list[Rule]:
        prompt = prompts.MERGE_RULES.format(rules=numbered([rule.text for rule in rules]))
        if not (edit := await self._ask(prompt, _MERGE, rules)):
            logger.warning("The two rules that are most alike are joined as they stand.")
            pairs = itertools.combinations(range(len(rules)), 2)
            pair = max(pairs, key=lambda both: rouge_l(*(rules[index].text for index in both)))
            edit = list(pair), " ".join(dict.fromkeys(rules[index].text for index in pair))
        return _replaced(rules, edit[0], _combined(edit[1], [rules[index] for index in edit[0]]))

    async def _ask(
        self, prompt: str, verbs: str, rules: list[Rule]
    ) -> tuple[list[int], str] | None:
        """The indices of the rules to replace, and the new text."""

        def parse(reply: str) -> tuple[list[int], str] | None:
            command, text = (replies.fields(reply, verbs) or [_unlabelled(reply, verbs)])[-1]
            indices = [int(number) - 1 for number in re.findall(r"\d+", command)]
            known = len(set(indices) & set(range(len(rules)))) == len(indices)
            is_whole = len(indices) == 2 or verbs != _MERGE
            text = turns.without_markers(_with_its_list(text))
            # It is neither the blank form, nor the start of a list that never came.
            is_a_rule = text and not re.search(r"^<|<[a-z ]+ [a-z]+>|:$", text)
            return (indices, text) if known and is_whole and is_a_rule else None

        return await self._questions.ask(prompt, parse)


def _with_its_list(text: str) -> str:
    """A rule is one line, unless that ends in a colon and a list follows."""
    first, rest = replies.first_line(text), filter(None, map(str.strip, text.splitlines()[1:]))
    items = itertools.takewhile(lambda line: line != without_bullet(line), rest)
    return " ".join([first, *items]) if first.endswith(":") else first


def _unlabelled(reply: str, verbs: str) -> tuple[str, str]:
    """A reply whose last line alone reads as a rule has left out the label of a new one."""
    lines = list(map(replies.first_line, replies.plain_answer(reply).splitlines()))
    found = [line for line in lines if re.fullmatch(r"When [^,]+, .+", line)]
    return "", found[0] if found and found == lines[-1:] and _NEW in verbs else ""


def induced_rule(advice: Advice, wrong_action: str | None) -> Rule:
    """The rule that one failure gives."""
    wrong_verbs = {turns.first_word(wrong_action or advice.action)} - {
        turns.first_word(advice.action)
    }
    return _worded(Rule("", "error", (advice.cue,), (advice.remedy,), tuple(wrong_verbs)))


def _worded(rule: Rule) -> Rule:
    text = f"When {', or '.join(rule.cues)}, {rule.remedies[0]}."
    if verbs := [verb for verb in rule.wrong_verbs if verb.isalpha()][:3]:
        text += f" Do not {' or '.join(verbs)}."
    return dataclasses.replace(rule, text=turns.without_markers(text))


def _process_rule(text: str, success: ProbedEpisode) -> Rule:
    steps = [induced_rule(label.advice, None) for label in success.labels]
    return dataclasses.replace(_combined(text, steps), kind="process")


def _combined(text: str, sources: Sequence[Rule]) -> Rule:
    def union(field: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(value for rule in sources for value in getattr(rule, field)))

    kind = sources[0].kind if sources else "error"
    return Rule(text, kind, union("cues"), union("remedies"), union("wrong_verbs"))


def _replaced(rules: list[Rule], indices: Sequence[int], new: Rule) -> list[Rule]:
    kept = [rule for index, rule in enumerate(rules) if index not in indices]
    kept.insert(min(indices, default=len(kept)), new)
    return kept


def _in_order(verbs: Iterable[str]) -> str:
    return ", then ".join(verb for verb, _ in itertools.groupby(verbs))
