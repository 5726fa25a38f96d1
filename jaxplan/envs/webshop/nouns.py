"""Finds the nouns of a title, for the reward: with spaCy as WebShop does, or else roughly."""

import functools
import importlib.util
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from jaxplan.core.errors import InputError
from jaxplan.core.progress import warn_once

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
    """`nouns` gives them in lower case, with their repeats."""

    name: str
    nouns: Callable[[str], list[str]]


def chosen_tagger() -> str:
    """`$JAXPLAN_WEBSHOP_TAGGER`, or else the best that is installed."""
    if name := os.environ.get("JAXPLAN_WEBSHOP_TAGGER"):
        return name
    if importlib.util.find_spec("spacy"):
        for name in filter(importlib.util.find_spec, _SPACY_MODELS):
            return name
    warn_once(
        "WebShop's reward will be approximate. For the official one, install jaxplan's `webshop` "
        f"extra and spaCy's model {_SPACY_MODELS[0]}."
    )
    return APPROXIMATE


@functools.cache
def load_tagger(name: str) -> Tagger:
    """`name` may also be the folder of a spaCy model."""
    if name == APPROXIMATE:
        return Tagger("approximate reward, without spaCy", _content_words)
    try:
        import spacy  # It takes seconds, and is an extra.

        pipeline = spacy.load(name, exclude=["parser", "ner", "lemmatizer"])
    except (ImportError, OSError) as error:
        raise InputError(
            f"Can't load spaCy's model {name}: {error} Install it and jaxplan's `webshop` extra, "
            f"or set JAXPLAN_WEBSHOP_TAGGER={APPROXIMATE}."
        ) from None

    @functools.lru_cache(maxsize=1 << 16)
    def nouns(title: str) -> list[str]:
        return [word.text.lower() for word in pipeline(title) if word.pos_ in ("NOUN", "PROPN")]

    model = "{lang}_{name} {version}".format(**pipeline.meta)
    return Tagger(f"official reward, with spaCy's {model}", nouns)


def _content_words(title: str) -> list[str]:
    """Titles are capitalised, so spaCy takes most of their words for proper nouns."""
    words = re.findall(r"\b[^\W\d]\w*", title.lower())
    return [word for word in words if word not in _FUNCTION_WORDS]
