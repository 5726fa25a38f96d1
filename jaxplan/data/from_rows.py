"""From rows that are plain dictionaries to a batch that a train step takes."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxplan.core.chat import ScoredTokens
from jaxplan.core.errors import InputError, require_number
from jaxplan.core.progress import warn_once
from jaxplan.data.batch import SIDES, Batch, PackingConfig, forest_batch
from jaxplan.data.examples import Example, check_side, tokenise
from jaxplan.data.layouts import MarkedBadError, Record, parse_rows
from jaxplan.data.readers import is_lost
from jaxplan.data.scoring import score_examples
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import Model, require_model

_FEWEST_SLOTS = 8
_UNSCORED = -100  # The label that `transformers` leaves out of a loss.


def make_batch(
    model: Model,
    rows: Iterable[Mapping[str, Any]] | Iterable[Example],
    *,
    reference: Model | None = None,
    observation_weight: float = 0.0,
    row_tokens: int | Sequence[int] = 4096,
    rows_per_device: int = 1,
    batch_size: int | None = None,
) -> Batch:
    """Lays out conversations, pairs or token ids as one forest batch, for a train step.

    `rows` are whatever `make_examples` takes or returns. Pairs need a `reference` model, whose
    log-probabilities are added to the batch.

    The other options decide memory and compilations, and never a result. A device works on
    `rows_per_device` forests at once. Their length is a power of two up to `row_tokens`, or one of
    a list of lengths, unless an example needs more. `batch_size` is the most rows that any batch
    will have, and gives smaller batches the same shape.
    """
    require_model(model, weights=False)
    require_number("rows_per_device", rows_per_device, least=1)
    packing = PackingConfig(
        row_tokens=0, rows_per_device=rows_per_device, lengths=_lengths(row_tokens)
    )
    given: Any = list(rows) if isinstance(rows, Iterable) else rows
    is_tokenised = isinstance(given, list) and given and all(isinstance(e, Example) for e in given)
    examples = (
        given
        if is_tokenised
        else make_examples(model, given, observation_weight=observation_weight)
    )
    if len({len(example.sides) for example in examples}) > 1:
        raise InputError("A batch holds conversations or pairs, not both.")
    if reference is not None:
        examples = _with_reference(model, reference, examples, packing)
    if any(len(example.sides) == SIDES and not example.reference for example in examples):
        raise InputError(
            "Pairs need a reference: make_batch(model, pairs, reference=start), where `start` is "
            "the model from before training."
        )
    if batch_size is None:
        batch_size = max(_FEWEST_SLOTS, 1 << (len(examples) - 1).bit_length())
    require_number("batch_size", batch_size, least=len(examples))
    return forest_batch(examples, packing, mesh=model.mesh, slots=batch_size)


def make_examples(
    model: Model, rows: Iterable[Mapping[str, Any]], *, observation_weight: float = 0.0
) -> list[Example]:
    """Checks and tokenises rows once, so that many batches can be made of them.

    The rows are conversations or pairs, in any layout that a file may have. Those that are marked
    bad and episodes that were lost are left out. Or all rows have `input_ids`, and may have
    `labels` and an `attention_mask`, as for `transformers`.
    """
    require_model(model, weights=False)
    require_number("observation_weight", observation_weight, least=0.0)
    given = _listed(rows)
    if given and all("input_ids" in row for row in given):
        return [_of_token_ids(model, row, number) for number, row in enumerate(given)]
    return tokenise(
        _records(given),
        model.chat,
        context=model.context,
        observation_weight=observation_weight,
        shows_progress=False,
    )[:]


def _parsed(rows: Iterable[Mapping[str, Any]]) -> Iterator[Record]:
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


def _records(given: list[Mapping[str, Any]]) -> list[Record]:
    records: list[Record] = []
    for record in _parsed(given):
        if is_lost(record):
            warn_once("Episodes that were lost are left out.")
        elif records and type(record) is not type(records[0]):
            raise InputError(f"{record.source}: a batch holds conversations or pairs, not both.")
        else:
            records.append(record)
    if not records:
        raise InputError(f"None of these {len(given)} rows has anything to learn.")
    return records


def _of_token_ids(model: Model, row: Mapping[str, Any], number: int) -> Example:
    ids, vocab_size = np.asarray(row["input_ids"]), model.spec.config.vocab_size
    labels = np.asarray(row.get("labels", ids))
    mask = np.asarray(row.get("attention_mask", np.ones_like(ids)), bool)
    try:
        if ids.ndim != 1 or ids.dtype.kind not in "iu" or {labels.shape, mask.shape} != {ids.shape}:
            raise InputError(
                "input_ids, labels and attention_mask must be equally long lists of integers."
            )
        if ((ids < 0) | (ids >= vocab_size)).any():
            raise InputError(f"token ids must be from 0 to {vocab_size - 1}.")
        if ((labels != ids) & (labels != _UNSCORED)).any():
            raise InputError(f"each label must be its own token's id or {_UNSCORED}, not shifted.")
        weights = (labels != _UNSCORED)[mask].astype(np.float32)
        weights[:1] = 0  # Nothing predicts the first token.
        side = (ScoredTokens(ids[mask].astype(np.int32), weights),)
        check_side(side, model.context)
    except InputError as error:
        raise InputError(f"rows[{number}]: {error}") from None
    return Example((side,), number)


def _lengths(row_tokens: int | Sequence[int]) -> tuple[int, ...]:
    """Each length needs its own compilation, so by default they go up in powers of two."""
    if not isinstance(row_tokens, Sequence):
        require_number("row_tokens", row_tokens, least=BLOCK)
        return tuple(BLOCK << power for power in range(int(row_tokens // BLOCK).bit_length()))
    if not row_tokens or not all(
        isinstance(n, int) and n > 0 and n % BLOCK == 0 for n in row_tokens
    ):
        raise InputError(
            f"A list of row_tokens must hold multiples of {BLOCK}, not {row_tokens!r}."
        )
    return tuple(row_tokens)


def _with_reference(
    model: Model, reference: Model, examples: list[Example], packing: PackingConfig
) -> list[Example]:
    require_model(reference, "reference")
    if len(examples[0].sides) != SIDES:
        raise InputError("Only pairs take a reference. Drop it, or give rows with two sides.")
    if len(reference.tokenizer) != len(model.tokenizer):
        raise InputError("The reference has another tokenizer. Give the model before training.")
    scores = score_examples(reference, examples, packing).tolist()
    pairs = zip(examples, scores, strict=True)
    return [dataclasses.replace(example, reference=tuple(own)) for example, own in pairs]
