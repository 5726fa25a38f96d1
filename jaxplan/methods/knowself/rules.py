"""The knowledge base: a few general rules, built from the agent's failures."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from etils import epath

from jaxplan import JaxplanError
from jaxplan.core import files
from jaxplan.core.progress import Progress
from jaxplan.core.rows import Row
from jaxplan.knowledge.rule_files import SOURCES, read_rules
from jaxplan.methods.knowself.probe import Case, ProbedEpisode


@dataclasses.dataclass(frozen=True)
class Rule:
    """One rule. Agents see only its `text`, and the rest is what it was learned from.

    That is the expert's cues and remedies at those steps, and the verbs of the wrong actions. An
    entry of a handbook has its `title` and its `source` there instead.
    """

    text: str
    kind: Literal["error", "process"] = "error"
    cues: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()
    wrong_verbs: tuple[str, ...] = ()
    title: str = ""
    source: str = ""


class RuleWriter(Protocol):
    """Writes and merges rules. Each call returns the whole new list."""

    async def learn(self, rules: list[Rule], failure: Case) -> list[Rule]:
        """Writes a rule, or updates one."""

    async def summarise(self, rules: list[Rule], success: ProbedEpisode) -> list[Rule]:
        """Writes a rule for the process that finished a task."""

    async def merge(self, rules: list[Rule]) -> list[Rule]:
        """Makes two rules into one."""


async def build_rules(
    episodes: Sequence[ProbedEpisode], writer: RuleWriter, *, cases_per_type: int, max_rules: int
) -> list[Rule]:
    by_type = collections.defaultdict(list)
    for episode in episodes:
        by_type[episode.task_type].append(episode)
    rules: list[Rule] = []
    progress = Progress("task types", len(by_type))
    for _, group in sorted(by_type.items()):
        for failure in _varied_failures(group)[:cases_per_type]:
            rules = await writer.learn(rules, failure)
        rules = await writer.summarise(rules, _typical(group))
        progress.advance(note=f"{len(rules)} rules")
    while len(rules) > max_rules:
        rules = await writer.merge(rules)
    if not rules:
        raise JaxplanError(
            "The teacher wrote no usable rule. Repeat the command to ask it again, or use a "
            "stronger teacher in a new workdir."
        )
    return rules


def _varied_failures(episodes: Sequence[ProbedEpisode]) -> list[Case]:
    """Orders the failures so that each kind comes once before any twice, the commonest first."""
    by_cue = collections.defaultdict(list)
    for case in (case for episode in episodes for case in episode.cases()):
        if case.label.situation != "fast" and case.label.attempt:  # A failed search has none.
            by_cue[case.label.advice.cue].append(case)
    rounds = itertools.zip_longest(*sorted(by_cue.values(), key=len, reverse=True))
    return [case for cases in rounds for case in cases if case]


def _typical(episodes: Sequence[ProbedEpisode]) -> ProbedEpisode:
    """An episode that went the commonest way."""
    by_course = collections.defaultdict(list)
    for episode in episodes:
        by_course[tuple(label.advice.cue for label in episode.labels)].append(episode)
    return max(by_course.values(), key=len)[0]


def save_rules(path: epath.Path, rules: Sequence[Rule]) -> None:
    files.write_json(path, {"rules": [dataclasses.asdict(rule) for rule in rules]})


def load_rules(path: epath.Path) -> list[Rule]:
    def rule(row: Row) -> Rule:
        sources: dict[str, Any] = {key: tuple(row.get(key, ())) for key in SOURCES}
        sources |= {key: row.get(key, "") for key in ("title", "source")}
        return Rule(row["text"], row.get("kind", "error"), **sources)

    return list(map(rule, read_rules(path)))
