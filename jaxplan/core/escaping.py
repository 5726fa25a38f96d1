"""Keeps a token's spelling from becoming that token, when a user's text has it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# Breaks up a token inside a message until the template has been applied. Unicode sets this code
# point aside for internal use.
GUARD = "\ufdd0"


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def escaped(tokens: re.Pattern[str], value: Any) -> Any:
    """Breaks up the tokens in a text, or in every text of a JSON value."""
    if isinstance(value, str):
        return tokens.sub(lambda match: match.group()[0] + GUARD + match.group()[1:], value)
    if isinstance(value, Mapping):
        return {escaped(tokens, key): escaped(tokens, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(tokens, each) for each in value]
    return value
