"""The Markdown and quotes that models put around what they mean."""

import re

FENCE = "```"

_PAIRS = {mark: mark for mark in (FENCE, "``", "`", "***", "**", "*", "__", "_", '"', "'")}
_PAIRS |= {"\u201c": "\u201d", "\u2018": "\u2019", "\u300c": "\u300d"}
_MOST_LAYERS = 4
_REMARK = re.compile(r"[.,;!\u3002]?\Z|[.,] | [(\-\u2013\u2014]")
_BULLET = re.compile(r"\A(?:[-*+\u2022>]|\d{1,3}[.)]) +(?=\S)")
_LINE_MARKS = re.compile(
    rf"^ *(?:{FENCE}[\w+-]* *$|[-*_]{{3,}} *$|#{{1,6}} +|> +)|(?<![^\s(])\*\*(?=\w)([^*\n]+)\*\*",
    re.MULTILINE,
)


def unwrapped(text: str, *, remarks: bool = False) -> str:
    """Takes off the ticks, emphasis or quotes around the whole of a text.

    With `remarks`, what follows them goes too, as in "`look` (to see the room)".
    """
    for _ in range(_MOST_LAYERS):
        text = text.strip()
        opener = next((mark for mark in _PAIRS if text.startswith(mark)), None)
        if opener is None or not (inner := _inside(text, opener, remarks)):
            break
        text = inner
    return text.strip()


def without_bullet(line: str) -> str:
    return _BULLET.sub("", line.lstrip())


def without_markdown(text: str) -> str:
    """Prose without its fences, rules, headings' marks and bold."""
    return _LINE_MARKS.sub(lambda found: found[1] or "", text).strip()


def _inside(text: str, opener: str, remarks: bool) -> str | None:
    closer, rest = _PAIRS[opener], text.removeprefix(opener)
    inner, closed, after = rest.rpartition(closer)
    remark = _REMARK.match(after)
    if not (closed and remark and (remarks or remark.end() == len(after))):
        return None
    if opener == "__" and inner.isidentifier():
        return None
    # In `a` + `b` the first tick is closed early, and in `SELECT `a` FROM b` it is not.
    before, again, following = inner.partition(closer)
    return None if again and before[-1:].isalnum() and not following[:1].isalnum() else inner
