"""Finds the nouns of a title, for the reward: with spaCy as WebShop does, or if asked roughly."""

import functools
import importlib.util
import os
import pathlib
import re
import shlex
import sys
from collections.abc import Callable
from typing import NamedTuple

from jaxplan.core.errors import InputError
from jaxplan.core.extras import install_command, requirements
from jaxplan.core.file_cache import file_cache

APPROXIMATE = "approximate"
# The papers' harness has the first, and today's WebShop the second.
_SPACY_MODELS = ("en_core_web_lg", "en_core_web_sm")
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a all an and any are as at be by each for from in into is it its no not of off on or "
        "our out over per s that the this to under up with without x you your",
    )
)


class Tagger(NamedTuple):
    """A named way to find a title's nouns, which it gives in lower case, with repeats."""

    name: str
    nouns: Callable[[str], list[str]]


def chosen_tagger() -> str:
    """`$JAXPLAN_WEBSHOP_TAGGER`, or else an official one. The approximate one must be asked for."""
    installed = filter(importlib.util.find_spec, _SPACY_MODELS)
    return os.environ.get("JAXPLAN_WEBSHOP_TAGGER") or next(installed, _SPACY_MODELS[0])


def load_tagger(name: str) -> Tagger:
    """Loads the approximate tagger, or the spaCy model with this name or in this folder."""
    if name == APPROXIMATE:
        return Tagger("approximate reward, without spaCy", _content_words)
    return _spacy_tagger(pathlib.Path(name) if os.path.isdir(name) else name)


@file_cache(maxsize=2)
def _spacy_tagger(name: str | pathlib.Path) -> Tagger:
    try:
        import spacy  # It takes seconds, and is an extra.

        pipeline = spacy.load(name, exclude=["parser", "ner", "lemmatizer"])
    except (ImportError, OSError) as error:
        raise _missing(str(name), error) from None

    @functools.lru_cache(maxsize=1 << 16)
    def nouns(title: str) -> list[str]:
        return [word.text.lower() for word in pipeline(title) if word.pos_ in ("NOUN", "PROPN")]

    model = "{lang}_{name} {version}".format(**pipeline.meta)
    return Tagger(f"official reward, with spaCy's {model}", nouns)


def _missing(name: str, error: Exception) -> InputError:
    if name not in _SPACY_MODELS:
        return InputError(
            f"JAXPLAN_WEBSHOP_TAGGER is {name}, which can't be loaded ({error}). Give a spaCy "
            f"model's name or folder, or {APPROXIMATE}."
        )
    download = shlex.join([sys.executable, "-m", "spacy", "download", _SPACY_MODELS[0]])
    return InputError(
        f"WebShop's official reward needs spaCy and its model {_SPACY_MODELS[0]}. Install them:\n"
        f"  {install_command(*requirements('webshop'))} && {download}\n"
        f"Or set JAXPLAN_WEBSHOP_TAGGER={APPROXIMATE}, for a reward that is not the papers'."
    )


def _content_words(title: str) -> list[str]:
    """Takes every content word for a noun, much as spaCy does in a capitalised title."""
    words = re.findall(r"\b[^\W\d]\w*", title.lower())
    return [word for word in words if word not in _FUNCTION_WORDS]
