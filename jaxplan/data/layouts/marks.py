"""The marks by which a file says that a row, a turn or a part of one is not to be learned."""

import json
import math
from collections.abc import Collection, Iterable
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.rows import Row
from jaxplan.core.spelling import snake_case
from jaxplan.data.layouts.values import decoded, first_of, present

Spans = tuple[tuple[int, int], ...]

_WEIGHTS = ("weight", "loss", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask")
_TRAINS = ("train", "training", "trainable", "train_on", "should_train", "use_for_training")
_SWITCHES = (*_WEIGHTS, *_TRAINS, "sample_weight", "learn", "kto_tag")
_PRAISE = ("chosen", "preferred", "accepted", "desirable", "good", "thumbs_up")
_RATINGS = ("label", "rating", "score", "feedback", "quality", "vote", *_PRAISE)
_BLAME = (
    *("rejected", "masked", "bad", "wrong", "incorrect", "failed", "thumbs_down"),
    *("skip", "ignore", "exclude", "excluded", "do_not_train"),
)
_VERDICTS = (
    *("success", "successful", "correct", "correctness"),
    *("won", "passed", "resolved", "solved"),
)
_MASKS = ("labels", "completion_mask", "assistant_masks")
_YES = (
    *("true", "yes", "y", "t", "good", "positive", "desirable", "chosen", "accepted", "correct"),
    *("success", "succeeded", "won", "win", "pass", "passed", "up", "thumbs_up", "like", "👍"),
)
_NO = (
    *("false", "no", "n", "f", "bad", "poor", "negative", "undesirable", "rejected", "reject"),
    *("incorrect", "wrong", "failure", "failed", "fail", "error", "lost", "loss"),
    *("down", "thumbs_down", "dislike", "👎"),
)
_WORDS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)


class MarkedBadError(InputError):
    """The row is well formed, and its file says not to imitate it. Readers leave it out."""


def number(value: Any) -> float | None:
    """What a mark amounts to, where true is 1 and false is 0. None if it is something else."""
    text = str(value) if isinstance(value, str | int | float) else ""
    try:
        amount = float(_WORDS.get(snake_case(text), text.replace(",", ".")))
    except ValueError:
        return None
    return None if math.isnan(amount) else amount


def against(marked: Row) -> str | None:
    """The key, if there is one, by which a row, a turn or a part says not to learn it."""
    amounts = _amounts(marked, _SWITCHES + _RATINGS)
    keys = [key for key, amount in amounts.items() if amount in (0, -1)]
    if keys := keys or [key for key, amount in _amounts(marked, _BLAME).items() if amount == 1]:
        return keys[0]
    for key, amount in amounts.items():
        # Among other numbers, a label of 0 would be a class, and leaving it out would be wrong.
        if amount != 1 and (key in _SWITCHES or (key == "label" and amount is not None)):
            raise InputError(
                f'"{key}" is {shown(marked[key])}, and a turn is either learned or not. Make it '
                "0 or 1, or rename the key if it means something else."
            )
    _refuse_masks(marked)
    return None


def allows(turn: Row) -> bool:
    """Whether an assistant's turn, or a part of one, may be learned."""
    return not against(turn) and 0 not in _amounts(turn, _VERDICTS).values()


def verdict(row: Row) -> bool | None:
    """Whether the row's episode was won, if it says."""
    for key in present(row, ("success", "reward")):
        if number(row[key]) is None:
            raise InputError(
                f'"{key}" is {shown(row[key])}, which doesn\'t say whether the episode was won. '
                "Make it a number, or rename the key if it means something else."
            )
    amounts = list(_amounts(row, _VERDICTS).values())
    # Any other number under "result" is the answer to a sum.
    amounts += [amount for amount in [number(row.get("result"))] if amount in (0, 1)]
    # As a number, a status is an exit code, whose 0 is good.
    amounts += [_WORDS.get(str(row.get(key)).lower()) for key in ("status", "outcome")]
    if said := [amount >= 1 for amount in amounts if amount is not None]:
        return all(said)
    return None if (reward := number(row.get("reward"))) is None else reward >= 1


def unscored_in(turn: Row, length: int) -> Spans:
    """The ranges of a turn's content that our own key, or Axolotl's, says not to learn."""
    spans = turn.get("unscored") or []
    if not isinstance(spans, list) or not all(_is_span(span, length) for span in spans):
        raise InputError('"unscored" must list [start, end] ranges inside the content.')
    own = tuple((start, end) for start, end in spans)
    if (details := first_of(turn, ("train_detail", "training_detail"))) is None:
        return own
    try:
        learned = sorted((d["begin_offset"], d["end_offset"] + 1) for d in details if allows(d))
        barred = [(d["begin_offset"], d["end_offset"] + 1) for d in details if not allows(d)]
        # Axolotl learns only what a range names, and counts the range's end as inside it.
        edges = [0, *(edge for span in joined(learned) for edge in span), length]
        gaps = [*own, *barred, *zip(edges[::2], edges[1::2], strict=True)]
        return joined((max(int(start), 0), min(int(end), length)) for start, end in gaps)
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            '"train_detail" must list objects with "begin_offset", "end_offset" and "train".'
        ) from None


def joined(spans: Iterable[tuple[int, int]]) -> Spans:
    """The same characters as the fewest ranges, so that a turn that is all unscored has one."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return tuple(merged)


def shown(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 40 else f"{text[:37]}..."


def _amounts(marked: Row, names: Collection[str]) -> dict[str, float | None]:
    """The marks that go by those names, with or without "is_" before them."""
    keys = present(marked, (key for key in marked if key.removeprefix("is_") in names))
    return {key: number(marked[key]) for key in keys}


def _refuse_masks(marked: Row) -> None:
    """Refuses masks, which may go by token or by step, and whose 1 may mean either thing."""
    for key in present(marked, ("mask", *_MASKS)):
        match key, decoded(marked[key]):
            case "mask", str(role) if role.lower() == "user":
                pass
            case ("mask", _) | (_, [int() | float(), *_]):
                raise InputError(
                    f'jaxplan can\'t tell what "{key}" says to learn. In its place, give '
                    '"train": false to each turn that is not to be learned.'
                )


def _is_span(span: Any, length: int) -> bool:
    match span:
        case [int(start), int(end)]:
            return 0 <= start <= end <= length
    return False
