"""The commands that look at training data, or convert it."""

import argparse
import collections
import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from jaxplan.core import rule_files
from jaxplan.core.errors import InputError
from jaxplan.envs import environment_maker

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from jaxplan.core.chat import ChatFormat
    from jaxplan.data.survey import Contents

_ANY_LENGTH = 1 << 62


def check(arguments: argparse.Namespace) -> None:
    """Count what is in a file of examples or rules, and say what training on it will cost."""
    if rule_files.holds_rules(arguments.file):
        kinds = (rule.get("kind", "error") for rule in rule_files.read_rules(arguments.file))
        print(f"Rules: {_counts(collections.Counter(kinds))}")
        return

    import numpy as np

    from jaxplan.data import survey
    from jaxplan.data.examples import tokenise
    from jaxplan.recipes.on_a_file import context_for

    config, records, chat = _opened(arguments)
    contents, train = survey.contents_of(records), config.train
    examples = tokenise(records, chat, context=_ANY_LENGTH, skip_bad_rows=config.data.skip_bad_rows)
    lengths = survey.lengths_of(
        examples, batch_size=train.batch_size, shuffle=train.shuffle, seed=config.seed
    )
    least, median, high, most = np.percentile(lengths.longest, (0, 50, 95, 100), method="lower")
    tokenizer = arguments.model or "a tiny model made from this file"
    print(f"Rows: {_counts(contents.kinds)}")
    if contents.verdicts:
        print(f"Episodes: {contents.verdicts[True]:,} won, {contents.verdicts[False]:,} not won")
    print(f"Steps: {_counts(contents.situations, shares=True)}")
    print(f"Tokens: {lengths.tokens:,}, of which {lengths.scored:,} are scored, for {tokenizer}")
    print(f"Length: least {least:,}, median {median:,}, 95% within {high:,}, most {most:,}")
    context = context_for(arguments.model, config)
    if too_long := np.count_nonzero(lengths.longest > context):
        print(
            f"Too long: {too_long:,} rows exceed the context of {context:,}. Raise model.context."
        )
    saved = 1 - lengths.distinct / lengths.tokens
    print(f"Forests save: {saved:.1%} of the tokens, in batches of {train.batch_size}")
    first = f", the first at {contents.first_duplicate}" if contents.duplicates else ""
    print(f"Duplicates: {contents.duplicates:,}{first}")
    if contents.origins["alfworld"] or (arguments.env or "").startswith("alfworld"):
        mixed = ". No release of the games takes both." if len(contents.grammars) > 1 else ""
        print(f"ALFWorld grammar: {_counts(contents.grammars) or 'nothing is put down'}{mixed}")
    for line in _overlap(contents, arguments.env, arguments.data_dir):
        print(line)


def _overlap(contents: "Contents", name: str | None, data_dir: str | None) -> Iterable[str]:
    from jaxplan.data.survey import overlaps

    if not (chosen := name or contents.origins.most_common(1)[0][0]):
        return ["Overlap with evaluation tasks: not checked. Give --env."]
    try:
        with contextlib.closing(environment_maker(chosen, data_dir)()) as env:
            if env.worker_limit and not name:
                return [f"Overlap with evaluation tasks: slow to check. Give --env {chosen}."]
            return [
                f"Overlap with {chosen} {split}: {named:,} rows by name, {alike:,} by their opening"
                for split, named, alike in overlaps(contents, env)
            ]
    except InputError as error:
        if name or data_dir:
            raise
        return [f"Overlap with evaluation tasks: not checked. {error}"]


def show(arguments: argparse.Namespace) -> None:
    """Print an example as a model reads it, with its scored tokens highlighted."""
    from jaxplan.data.examples import tokenise

    _, records, chat = _opened(arguments)
    if not 1 <= arguments.row <= len(records):
        raise InputError(f"--row must be from 1 to {len(records)}, not {arguments.row}.")
    record = next(itertools.islice(records, arguments.row - 1, None))
    console = Console(soft_wrap=True)
    # Without colours, as in a pipe, brackets have to do.
    marks = ("", "") if console.color_system and not console.no_color else ("⟦", "⟧")
    (example,) = tokenise([record], chat, context=_ANY_LENGTH)
    names = ("chosen", "rejected") if len(example.sides) == 2 else ("conversation",)
    for name, side in zip(names, example.sides, strict=True):
        for sequence in side:
            counts = f"{len(sequence.tokens)} tokens, {int(sequence.weights.sum())} scored"
            console.print(Text(f"{record.source}, {name}: {counts}", "bold"))
            text, tokens = Text(), zip(sequence.tokens.tolist(), sequence.weights > 0, strict=True)
            for scored, run in itertools.groupby(tokens, lambda token: token[1]):
                words = chat.decode(token for token, _ in run)
                text.append(words.join(marks) if scored else words, "black on green" * int(scored))
            console.print(text, end="\n\n")


def build(arguments: argparse.Namespace) -> None:
    """Write files of examples as a TFDS data set, which any command takes in place of a file."""
    from jaxplan.data import builders
    from jaxplan.data.readers import open_examples

    sources = {}
    for source in arguments.sources:
        split, equals, path = source.partition("=")
        if not equals or "/" in split or os.path.exists(source):
            split, path = "train", source
        if split in sources:
            raise InputError(
                f"Two files are given for {split}. Put them in a folder, and give that."
            )
        sources[split] = open_examples(path, skip_bad_rows=arguments.skip_bad_rows)
    print(builders.build(arguments.kind, sources, arguments.out))


def _opened(arguments: argparse.Namespace) -> tuple["ConfigDict", Any, "ChatFormat"]:
    from jaxplan.data.readers import open_examples
    from jaxplan.recipes.config import base_config
    from jaxplan.recipes.overrides import configured

    config = configured(base_config(), arguments.overrides)
    records = open_examples(arguments.file, skip_bad_rows=config.data.skip_bad_rows)
    len(records)  # A bad row is better found before the slow imports.

    from jaxplan.recipes.on_a_file import chat_for

    return config, records, chat_for(arguments.model, records, config)


def _counts(counts: Mapping[str, int], *, shares: bool = False) -> str:
    total = sum(counts.values())
    return ", ".join(
        f"{count:,} {name}" + (f" ({count / total:.1%})" if shares else "")
        for name, count in sorted(counts.items(), key=lambda item: -item[1])
    )
