"""A report on the handbook: which entries are asked for, which help, and what is missing."""

import asyncio
import collections
import operator
import statistics
from collections.abc import Iterable, Mapping, Sequence

from etils import epath

from jaxplan import Episode, Message, Step
from jaxplan.analysis.tables import Cell, Table, as_csv, as_markdown
from jaxplan.core import files
from jaxplan.core.records import Conversation
from jaxplan.core.rows import Row
from jaxplan.core.tools import excerpt
from jaxplan.methods.knowself.logs.actions import does_the_same
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.held_out import respond_at
from jaxplan.methods.knowself.logs.labels import Need
from jaxplan.methods.knowself.logs.logbook import steps_of
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import NO_MATCH
from jaxplan.rollout.metrics import help_figure

REPORT_FILE, ENTRIES_FILE = "handbook.md", "handbook.csv"

_SHOWN = 160
_RUNS = {
    "untrained": "The model before training, with the whole handbook in its prompt",
    "base": "Plain fine-tuning, which never asks",
    "in_prompt": "Plain fine-tuning, with the whole handbook in its prompt",
    "always": "KnowSelf, made to look something up at every step",
    "knowself": "KnowSelf",
}
_COUNTS = dict.fromkeys(("needed", "asked", "helped", "hurt", "episodes", "too long"), "d")


async def effects(agent: HandbookAgent, log: Conversation, played: Episode) -> Row:
    """For each lookup of an episode on a log, whether the step is right with it and without."""
    asking = [(n, s) for n, s in zip(steps_of(log), played.steps, strict=False) if s.help]
    alone = await asyncio.gather(*(respond_at(agent.asking(0), log, n) for n, _ in asking))
    return {
        "lookups": [
            {
                "entry": step.rule,
                "with": does_the_same(_turn_of(step), log.messages[n]),
                "without": bool(other and does_the_same(other.message, log.messages[n])),
            }
            for (n, step), other in zip(asking, alone, strict=True)
        ]
    }


def write_report(
    folder: epath.Path,
    rules: Sequence[Rule],
    needs: Iterable[Need],
    episodes: Sequence[Episode],
    lookups: Sequence[Row],
    results: Sequence[Row],
) -> None:
    entries = _entries(rules, list(needs), episodes, lookups)
    used = [row for row in entries if row["needed"] or row["asked"]]
    used.sort(key=operator.itemgetter("asked", "needed"), reverse=True)
    idle = (row for row in entries if not (row["needed"] or row["asked"]))
    unused = [{key: row[key] for key in ("entry", "source")} for row in idle]
    formats = _COUNTS | {"worth": ".1f"}
    tables = [
        Table(
            *("runs", "What asking buys", list(map(_run, results))),
            _COUNTS | {"right": ".1%", "won": ".1%", "lookups": ".2f", "tokens": ",.0f"},
            "On logs, `right` is the share of actions that match, and a log is won if all do. In "
            "`changed`, the facts that those actions take from the handbook have been edited. "
            "An episode that is `too long` for the model's context loses. Lookups and tokens are "
            "for one episode.",
        ),
        Table(
            *("used", f"Entries in use: {len(used)} of {len(rules)}", _short(used), formats),
            "`needed` counts the training steps that the entry was the best for, and `worth` is "
            "their mean gain in log-probability. `asked` counts the test's lookups. A lookup on a "
            "held-out log `helped` if the step is right only with it, and `hurt` if only without.",
        ),
        Table(
            *("unused", f"Entries that were never used: {len(unused)}", _short(unused), {}),
            "No log needed these, and the agent didn't ask for them. They can still be looked up.",
        ),
        Table(
            *("missing", "Where the agent asked and found nothing", _short(_misses(episodes)), {}),
            "An entry that answers such a query is followed with no further training.",
        ),
    ]
    parts = (
        f"## {t.title}\n\n{t.note}\n\n{as_markdown(t) if t.rows else 'There are none.'}"
        for t in tables
    )
    files.write_bytes(
        folder / REPORT_FILE,
        "\n\n".join(["# The handbook", *map(str.strip, parts)]).encode() + b"\n",
    )
    files.write_bytes(
        folder / ENTRIES_FILE, as_csv(Table("entries", "", entries, formats)).encode()
    )


def _entries(
    rules: Sequence[Rule],
    needs: Sequence[Need],
    episodes: Sequence[Episode],
    lookups: Sequence[Row],
) -> list[dict[str, Cell]]:
    worths = collections.defaultdict(list)
    for need in needs:
        worths[need.entry].append(need.worth)
    asked = collections.Counter(step.rule for episode in episodes for step in episode.steps)
    changes = collections.Counter((row["entry"], row["with"] - row["without"]) for row in lookups)
    return [
        {
            "entry": rule.text,
            "source": rule.source,
            "needed": len(worths[n]),
            "worth": statistics.fmean(worths[n]) if worths[n] else None,
            "asked": asked[rule.text],
            "helped": changes[rule.text, 1],
            "hurt": changes[rule.text, -1],
        }
        for n, rule in enumerate(rules)
    ]


def _misses(episodes: Sequence[Episode]) -> list[dict[str, Cell]]:
    return [
        {"query": request.query, "after": step.observation, "task": episode.task}
        for episode in episodes
        for step in episode.steps
        for request in step.help
        if request.answer == NO_MATCH.text
    ]


def _run(row: Row) -> dict[str, Cell]:
    lookups = help_figure(row, "knowledge", "calls")
    return {"split": row["split"], "run": row["name"], "what": _RUNS[row["name"]]} | {
        "episodes": row["episodes"] - row["errors"],
        "too long": row["endings"].get("context_limit", 0),
        "right": row["reward"],
        "won": row["success"],
        "lookups": lookups,
        "tokens": row["tokens"],
    }


def _short(rows: Iterable[Mapping[str, Cell]]) -> list[dict[str, Cell]]:
    return [
        {k: excerpt(v, _SHOWN) if isinstance(v, str) else v for k, v in r.items()} for r in rows
    ]


def _turn_of(step: Step) -> Message:
    return Message("assistant", step.text, tool_calls=step.tool_calls)
