"""Tells training data from held-out data, by the names of files and by a row's `split`."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.rows import Row
from jaxplan.core.spelling import snake_case
from jaxplan.data.layouts import marks

TRAIN = "train"

_WORD = "train|test|val(?:id(?:ate|ation)?)?|dev|eval(?:uation)?|h[eo]ld[-_ ]?out|(?:un)?seen|ood"
_WORDS = re.compile(
    f"(?<![a-z])(?:mini)?(?:{_WORD})+(?=(?:ing)?(?:set|data|split|mini)?s?(?![a-z]))"
)
# What is set aside under one of these names, and nothing more, is not for training either.
_SET_ASIDE = ("bad", "rejected", "failed", "failures")
_COLUMNS = ("split", "split_name", "data_split", "dataset_split", "partition", "set")
# These often hold a topic, so they count only where all that they say is a held-out split.
_LOOSE_COLUMNS = ("subset", "fold")
_FLAG = re.compile("is_(test|val|validation|dev|eval)|(is_)?h[eo]ld_?out")
_NESTED = ("metadata", "meta", "info", "extra_info")


def split_in(name: str) -> str:
    """The words of a name that say its split, if any: "valid_unseen" for "v2/ValidUnseen.json"."""
    name = snake_case(name)
    words = _WORDS.findall(name) or [part for part in re.split("[/.]", name) if part in _SET_ASIDE]
    return _as_name(" ".join(dict.fromkeys(words)))


def is_held_out(split: str) -> bool:
    return split_in(split) not in ("", TRAIN)


def split_of(row: Row) -> str:
    """The split that a row says it is in, if it does. Of several, one that is held out counts."""
    said = filter(None, (_split_under(snake_case(key), value) for key, value in row.items()))
    return max(said, key=is_held_out, default="")


def are_mixed(splits: Collection[str]) -> bool:
    """Whether some of these are for training, and others aren't. Topics are no splits."""
    return len(set(map(split_in, splits))) > 1 and not all(map(is_held_out, splits))


def choose_one(path: object, problem: str, splits: Iterable[str]) -> InputError:
    """The error for data of several splits, with the way to choose among them."""
    names = sorted(splits, key=lambda split: (is_held_out(split), TRAIN not in split, split))
    return InputError(
        f"{problem}\nChoose a split, as in {path}:{names[0]}. If none is held out, join them, as "
        f"in {path}:{'+'.join(names)}."
    )


def _split_under(key: str, value: Any) -> str:
    if key in _NESTED and isinstance(value, dict):
        return split if is_held_out(split := split_of(value)) else ""
    if _FLAG.fullmatch(key) and marks.number(value) == 1:
        return key.removeprefix("is_")
    name = _as_name(value) if key in _COLUMNS + _LOOSE_COLUMNS and isinstance(value, str) else ""
    return name if key in _COLUMNS or (name == split_in(name) != TRAIN) else ""


def _as_name(text: str) -> str:
    return "_".join(re.findall(r"\w+", text.lower()))
