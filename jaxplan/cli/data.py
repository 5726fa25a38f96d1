"""The commands that look at training data, or convert it."""

import argparse
import collections
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from rich.console import Console
from rich.text import Text

from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.errors import InputError
from jaxplan.core.terminal import printable
from jaxplan.data import splits, survey
from jaxplan.data.examples import tokenise
from jaxplan.data.layouts import Record
from jaxplan.data.overlap import is_for_training, overlaps
from jaxplan.data.readers import ExampleFile, is_lost
from jaxplan.data.survey import Contents
from jaxplan.envs import environment_maker
from jaxplan.knowledge import rule_files
from jaxplan.methods import REGISTRY
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.finetune import chat_for, context_of

_ANY_LENGTH = 1 << 62
_MARKS = "⟦⟧"
_MARKS_AS_TEXT = {ord(mark): ascii(mark).strip("'") for mark in _MARKS}
_TOOLS_SHOWN = 5


def check(arguments: argparse.Namespace) -> None:
    if not arguments.field and rule_files.holds_rules(arguments.file):
        kinds = (rule.get("kind", "error") for rule in rule_files.read_rules(arguments.file))
        print(f"Rules: {_counts(collections.Counter(kinds))}")
        return
    for line in _findings(arguments):
        print(printable(line))


def entries(arguments: argparse.Namespace) -> None:
    for number, rule in enumerate(rule_files.read_rules(arguments.path), 1):
        print(printable(f"[{rule.get('source') or f'rule {number}'}]\n{rule['text']}\n"))


def _findings(arguments: argparse.Namespace) -> Iterator[str]:
    config, records, chat = _opened(arguments)
    contents = survey.contents_of(records)
    yield f"Rows: {_counts(contents.kinds)}"
    if records.marked_bad:
        yield f"Marked bad: {records.marked_bad:,} more, which are never learned"
    if contents.verdicts:
        lost = ", which sft leaves out" if records.lost else ""
        yield f"Episodes: {contents.verdicts[True]:,} won, {records.lost:,} not won{lost}"
    yield f"Steps: {_counts(contents.situations, shares=True)}"
    if contents.tools:
        yield f"Tools: {len(contents.tools):,}, offered in {contents.rows_with_tools:,} rows"
    if calls := contents.calls:
        commonest = _counts(dict(calls.most_common(_TOOLS_SHOWN)))
        more = ", and others" if len(calls) > _TOOLS_SHOWN else ""
        yield f"Tool calls: {calls.total():,} ({commonest}{more})"
    if learned := records.without_lost():
        yield from _cost(learned, chat, config)
    first = f", the first at {contents.first_duplicate}" if contents.duplicates else ""
    yield f"Duplicates: {contents.duplicates:,}{first}"
    if contents.origins["alfworld"] or (arguments.env or "").startswith("alfworld"):
        mixed = ". No release of the games takes both." if len(contents.grammars) > 1 else ""
        yield f"ALFWorld grammar: {_counts(contents.grammars) or 'nothing is put down'}{mixed}"
    yield from _overlap(contents, arguments.env, arguments.data_dir)


def _cost(records: ExampleFile, chat: ChatFormat, config: Config) -> Iterator[str]:
    train, context = config.train, context_of(config.model)
    examples = tokenise(records, chat, context=_ANY_LENGTH, skip_bad_rows=config.data.skip_bad_rows)
    lengths = survey.lengths_of(
        examples, batch_size=train.batch_size, shuffle=train.shuffle, seed=config.seed
    )
    least, median, high, most = np.percentile(lengths.longest, (0, 50, 95, 100), method="lower")
    tokenizer = config.model.source or "a tiny model made from this file"
    yield f"Tokens: {lengths.tokens:,}, of which {lengths.scored:,} are scored, for {tokenizer}"
    yield f"Length: least {least:,}, median {median:,}, 95% within {high:,}, most {most:,}"
    if too_long := np.count_nonzero(lengths.longest > context):
        yield f"Too long: {too_long:,} rows exceed the context of {context:,}. Raise model.context."
    saved = 1 - lengths.distinct / lengths.tokens
    yield f"Forests save: {saved:.1%} of the tokens, in batches of {train.batch_size}"


def _overlap(contents: Contents, name: str | None, data_dir: str | None) -> Iterable[str]:
    if not (chosen := name or contents.origins.most_common(1)[0][0]):
        return ["Overlap with evaluation tasks: not checked. Give --env."]
    try:
        with contextlib.closing(environment_maker(chosen, data_dir)()) as env:
            if env.worker_limit and not name:
                return [f"Overlap with evaluation tasks: slow to check. Give --env {chosen}."]
            splits = [split for split in env.splits if not is_for_training(split)]
            found = overlaps(contents.tasks, env, splits)
    except InputError as error:
        if name or data_dir:
            raise
        return [f"Overlap with evaluation tasks: not checked. {error}"]
    rows = collections.Counter[tuple[str, str]]()
    for task, overlap in found.items():
        rows[overlap.split, overlap.sign] += contents.tasks[task]
    return [
        f"Overlap with {chosen} {split}: {rows[split, 'name']:,} rows by name, "
        f"{rows[split, 'opening']:,} by their opening"
        for split in splits
    ]


def show(arguments: argparse.Namespace) -> None:
    _, records, chat = _opened(arguments)
    record = _row(records, arguments.row)
    console = Console(soft_wrap=True)
    # Without colours, as in a pipe, brackets have to do.
    marks = "" if console.color_system and not console.no_color else _MARKS
    (example,) = tokenise([record], chat, context=_ANY_LENGTH)
    names = ("chosen", "rejected") if len(example.sides) == 2 else ("conversation",)
    for name, side in zip(names, example.sides, strict=True):
        for sequence in side:
            scored = [weight > 0 and not is_lost(record) for weight in sequence.weights.tolist()]
            why = ", because sft leaves out an episode that was not won" if is_lost(record) else ""
            title = f"{record.source}, {name}: {len(scored)} tokens, {sum(scored)} scored{why}"
            console.print(Text(printable(title), "bold"))
            console.print(_highlighted(sequence, scored, chat, marks), end="\n\n")


def _row(records: ExampleFile, number: int | None) -> Record:
    """A row keeps its number whichever others are left out. By default, the first to be learned."""
    if number is None:
        return next(iter(records.without_lost() or records))
    count = 0
    for count, row in enumerate(records.rows(), start=1):
        if count == number:
            if isinstance(row, InputError):
                raise InputError(f"Row {number} is left out. {row}")
            return row
    raise InputError(f"--row must be from 1 to {count}, not {number}.")


def _highlighted(sequence: ScoredTokens, scored: list[bool], chat: ChatFormat, marks: str) -> Text:
    text, tokens = Text(), zip(sequence.tokens.tolist(), scored, strict=True)
    for is_scored, run in itertools.groupby(tokens, lambda token: token[1]):
        words = printable(chat.decode([token for token, _ in run], opens_turn=not text))
        if marks:
            words = words.translate(_MARKS_AS_TEXT)
            text.append(words.join(marks) if is_scored else words)
        else:
            text.append(words, "black on green" if is_scored else "")
    return text


def build(arguments: argparse.Namespace) -> None:
    from jaxplan.data import builders  # TFDS takes seconds to import.

    sources = {}
    for source in arguments.sources:
        split, equals, path = source.partition("=")
        if not equals or "/" in split or os.path.exists(source):
            split, path = "train", source
        if split in sources:
            raise InputError(
                f"Two files are given for {split}. Put them in a folder, and give that."
            )
        options = {"field": arguments.field, "skip_bad_rows": arguments.skip_bad_rows}
        sources[split] = ExampleFile(path, **options)
        if not splits.is_held_out(split):
            sources[split].check_for_training()
    print(builders.build(arguments.kind, sources, arguments.out))


def _opened(arguments: argparse.Namespace) -> tuple[Config, ExampleFile, ChatFormat]:
    config = REGISTRY.command_config("data", arguments.overrides, model=arguments.model)
    data = config.data
    records = ExampleFile(arguments.file, field=data.field, skip_bad_rows=data.skip_bad_rows)
    chat = chat_for(arguments.model, records.without_lost() or records, config.tiny.words)
    return config, records, chat


def _counts(counts: Mapping[str, int], *, shares: bool = False) -> str:
    total = sum(counts.values())
    return ", ".join(
        f"{count:,} {name}" + (f" ({count / total:.1%})" if shares else "")
        for name, count in sorted(counts.items(), key=lambda item: -item[1])
    )
