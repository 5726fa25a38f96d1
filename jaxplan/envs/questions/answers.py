"""Reads which option an agent chose."""

import re
import string
from collections.abc import Sequence

LETTERS = string.ascii_uppercase

_DECORATION = " .!*_\"'`"
_LEAD_IN = re.compile(r"(?:(?:the|my) )?(?:final )?(?:answer|option|choice)(?: is)?\b[ :*]*")
_LETTERED = re.compile(r"[(\[]?([a-z])\**(?:[)\].:,]+|(?= )|$)(.*)")
_BRACKETED = re.compile(r"[(\[](.*)[)\]]")


def plain(text: str) -> str:
    """In lower case, with single spaces, and without quotes, emphasis or a full stop around it."""
    return " ".join(text.lower().split()).strip(_DECORATION)


def chosen(action: str, options: Sequence[str]) -> int | None:
    """The option's place. None if the action names none, or could mean more than one."""
    texts, said = [plain(option) for option in options], plain(action)
    while said:
        # A lone letter is a label even where options are letters, or some could not be chosen.
        if len(said) > 1 and texts.count(said) == 1:
            return texts.index(said)
        if (place := _by_letter(said, texts)) is not None:
            return place
        if texts.count(said) == 1:
            return texts.index(said)
        if lead_in := _LEAD_IN.match(said):
            said = plain(said[lead_in.end() :])
        elif inner := _BRACKETED.fullmatch(said):
            said = plain(inner[1])
        else:
            break
    return None


def chosen_in_turn(turn: str, options: Sequence[str]) -> int | None:
    """The option that a turn's first or last line is, if no line is another option."""
    places = [chosen(line, options) for line in turn.strip().split("\n")]
    at_the_ends = {places[0], places[-1]} - {None}
    return at_the_ends.pop() if at_the_ends and len(set(places) - {None}) == 1 else None


def _by_letter(said: str, texts: Sequence[str]) -> int | None:
    found = _LETTERED.fullmatch(said)
    if not found or (place := LETTERS.index(found[1].upper())) >= len(texts):
        return None
    rest, text = plain(found[2]), texts[place]
    return place if rest in ("", text, f"({text})", f"- {text}") else None
