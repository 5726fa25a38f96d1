"""Text from a file, an environment or a server, made safe to show and to encode."""

import re

_CONTROLS = re.compile(
    "["
    r"\x00-\x08\x0b-\x1f\x7f-\x9f"  # C0 but for tab and newline, DEL, and C1
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # What reorders the text around it
    r"\u2028\u2029"  # Line and paragraph separators
    r"\ud800-\udfff"  # Lone surrogates, which can't be encoded
    "]"
)


def printable(text: str) -> str:
    r"""Returns the text with each control character spelled as Python would, such as `\x1b`.

    Newlines and tabs stay as they are.
    """
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def well_formed(text: str) -> str:
    """Returns the text with U+FFFD for each lone surrogate, which no tokenizer or server takes."""
    if not isinstance(text, str):
        raise TypeError(f"expected text, and got {type(text).__name__}")
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
