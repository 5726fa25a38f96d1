"""From rows that are plain dictionaries to a batch that a train step takes."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxplan.core.errors import InputError, require_number
from jaxplan.core.progress import warn_once
from jaxplan.core.records import Pair
from jaxplan.data.batch import Batch, PackingConfig, forest_batch
from jaxplan.data.examples import tokenise
from jaxplan.data.layouts import MarkedBadError, Record, parse_rows
from jaxplan.data.readers import is_lost
from jaxplan.data.scoring import score_examples
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import Model

_FEWEST_SLOTS = 8


def make_batch(
    model: Model,
    rows: Iterable[Mapping[str, Any]],
    *,
    reference: Model | None = None,
    observation_weight: float = 0.0,
    row_tokens: int = 4096,
) -> Batch:
    """Tokenises conversations or pairs, in any layout that a file may have, as one forest batch.

    Pairs need a `reference` model, whose log-probabilities are added to the batch. Rows that are
    marked bad and episodes that were lost are left out. `row_tokens` is the most tokens that a
    device works on at once, unless one example has more. It decides memory, and never a result.
    """
    require_number("observation_weight", observation_weight, least=0.0)
    require_number("row_tokens", row_tokens, least=BLOCK)
    records = _records(rows)
    if isinstance(records[0], Pair) != bool(reference):
        raise InputError(
            "Pairs, and only pairs, need a reference: make_batch(model, pairs, reference=start), "
            "where `start` is the model from before training."
        )
    if reference and len(reference.tokenizer) != len(model.tokenizer):
        raise InputError("The reference has another tokenizer. Give the model before training.")
    examples = tokenise(
        records,
        model.chat,
        context=model.context,
        observation_weight=observation_weight,
        shows_progress=False,
    )
    # Each shape needs its own compilation, so lengths and counts go up in powers of two.
    lengths = tuple(BLOCK << power for power in range((row_tokens // BLOCK).bit_length()))
    slots = max(_FEWEST_SLOTS, 1 << (len(examples) - 1).bit_length())
    if reference:
        scores = score_examples(reference, examples, PackingConfig(row_tokens=0, lengths=lengths))
        examples = dataclasses.replace(examples, references=scores)
    return forest_batch(
        examples[:], PackingConfig(lengths=lengths), mesh=model.spec.mesh, slots=slots
    )


def parse_given(rows: Iterable[Mapping[str, Any]]) -> Iterator[Record]:
    """The record in each of a program's rows, but for those that are marked bad."""
    for record in parse_rows((f"rows[{n}]", dict(row)) for n, row in enumerate(_listed(rows))):
        if isinstance(record, MarkedBadError):
            warn_once("Rows that are marked bad are left out.")
        elif isinstance(record, InputError):
            raise record
        else:
            yield record


def _listed(rows: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    given = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(row, Mapping) for row in given):
        raise InputError('`rows` must be a list of dictionaries, such as [{"messages": [...]}].')
    return given


def _records(rows: Iterable[Mapping[str, Any]]) -> list[Record]:
    given = _listed(rows)
    records: list[Record] = []
    for record in parse_given(given):
        if is_lost(record):
            warn_once("make_batch leaves out episodes that were lost.")
        elif records and type(record) is not type(records[0]):
            raise InputError(f"{record.source}: a batch holds conversations or pairs, not both.")
        else:
            records.append(record)
    if not records:
        raise InputError(f"None of these {len(given)} rows has anything to learn.")
    return records
