"""One spelling for the names of keys and columns, however a file writes them."""

import functools
import re

_BETWEEN_WORDS = re.compile(r"[\s-]+|(?<=[a-z])(?=[A-Z])")


@functools.lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    """Gives "loss_weight" for "lossWeight", "Loss Weight" and "loss-weight"."""
    return _BETWEEN_WORDS.sub("_", name.strip()).lower()
