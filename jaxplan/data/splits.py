"""Tells training data from held-out data, by the names of files and by a row's `split`."""

import re
from collections.abc import Collection, Iterable

from jaxplan.core.errors import InputError
from jaxplan.core.rows import Row

TRAIN = "train"

_WORD = "train|test|val(?:id(?:ation)?)?|dev|eval(?:uation)?|h[eo]ld[-_ ]?out|(?:un)?seen|ood"
_WORDS = re.compile(f"(?<![a-z])(?:{_WORD})+(?=(?:ing)?(?:set|data|split)?s?(?![a-z]))")
_CAMEL_CASE = re.compile("(?<=[a-z])(?=[A-Z])")
_COLUMNS = ("split", "data_split", "dataset_split", "partition", "set")


def split_in(name: str) -> str:
    """The words of a name that say its split, if any: "valid_unseen" for "v2/ValidUnseen.json"."""
    words = _WORDS.findall(_CAMEL_CASE.sub("_", name).lower())
    return _as_name(" ".join(dict.fromkeys(words)))


def is_held_out(split: str) -> bool:
    return split_in(split) not in ("", TRAIN)


def split_of(row: Row) -> str:
    """The split that a row says it is in, if it does."""
    named = (value for key, value in row.items() if key.lower() in _COLUMNS)
    return next((_as_name(value) for value in named if isinstance(value, str)), "")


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


def _as_name(text: str) -> str:
    return "_".join(re.findall(r"\w+", text.lower()))
