"""Tells the further lines of an action, such as a query's, from a model's chatter after it."""

import itertools
import re

_STRING_OR_BRACKET = re.compile(
    r"""(?<![\w\\])[rfb]?(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')|[(\[{}\])]""", re.DOTALL
)
_SQL = re.compile(r"(?i)\b(?:select|insert|update|delete|create|alter|sql|with [\w ]{1,40} as)\b")
_CLAUSE = re.compile(
    r"(?:select|from|where|(?:group|order) by|having|limit|offset|union|except|intersect|values"
    r"|(?:(?:left|right|inner|outer|full|cross) ){0,2}join"
    r"|(?!(?-i:[A-Z][a-z]))(?:set|and|or|on|as|case|when|else|end))\b",
    re.IGNORECASE,
)
_SENTENCE_START = re.compile(r"\W*(?:[A-Z][a-z]*|OK)(?:[ ,:'\u2019](?! ?=)|[.!?*\]]*$|[*\]])")
_PLAIN_WORDS = re.compile(r"[A-Z][a-z]* [a-z]+ [a-z]+\b|(?:the|this|that|it|i|we|so|see) [a-z]")
_SENTENCE_END = re.compile(r"(?:\w[.!?]+[)*_\"]*|[^\x00-\x7f\w])$")
# Words that code has only in its strings and comments.
_PROSE = re.compile(r"(?<!\S)(?:(?:I|you|the|will|should|(?:it|this) is) [a-z]|I['\u2019][a-z])")
_COMMENT = re.compile(r"(?<!\S)(?:#|--|//) .*")
# An item of a list, a label, or emphasis.
_NOTE = re.compile(r"(?:[-*+\u2022]|\d{1,2}[.)]) +\w|(?!else|try|except)\w+: (?!\w+ =)|\*{1,2}\w")
_ORNAMENT = re.compile(r"[-*_=#`~ ]*|\([a-z]+ [a-z ,']*\)|</?\w+>")
_CALL_PATH_OR_FLAG = r"\w[(\[/_]\S|\w\.\w| --?[a-z]"
_CODE = re.compile(rf"^\s+\S|^\[[\"{{\d]|[=;|$<>{{}}]|{_CALL_PATH_OR_FLAG}")
_SURELY_CODE = re.compile(rf"\s+\S|\[[\"{{\d]|{{|(?=[a-z./]).*?(?:{_CALL_PATH_OR_FLAG})")
_WORD, _NUMBER = re.compile(r"[\w-]+\s*"), re.compile(r"[-\d.,*`\s]+")
_UNFINISHED = (",", "\\", ":", "|", "&&", "=")


def action_lines(text: str) -> str:
    """The first line, and those straight after it if they are code and not sentences."""
    first, *rest = _logical_lines(text)
    is_sql = bool(_SQL.search(first))

    def is_clause(line: str) -> bool:
        is_sentence = _SENTENCE_END.search(line) or _is_prose(line)
        return is_sql and bool(_CLAUSE.match(line.strip())) and not is_sentence

    kept = [first]
    for line, following in itertools.pairwise([*rest, ""]):
        # A blank line may be inside a block of code or a query.
        telling = line if line.strip() else following
        goes_on = line.strip() or following.startswith((" ", "\t"))
        if not (is_clause(telling) or (goes_on and not _is_chatter(telling))):
            break
        kept.append(line)
    # After plain words, such as "go north", an operator alone doesn't make a line code.
    may_open_code = is_sql or _WORD.fullmatch(first) or _CODE.search(first)
    shows_code = _CODE.search if may_open_code else _SURELY_CODE.match
    is_code = first.rstrip().endswith(_UNFINISHED) or any(
        is_clause(line) or shows_code(line) for line in kept[1:]
    )
    return "\n".join(kept) if is_code and not _NUMBER.fullmatch(first) else first


def _is_chatter(line: str) -> bool:
    words = line.strip()
    if words.startswith(("# ", "-- ")) and not words.endswith(":"):  # A comment.
        return False
    if _ORNAMENT.fullmatch(words) or ("\n" not in words and _SENTENCE_END.search(words)):
        return True
    if _PLAIN_WORDS.match(words) or _NOTE.match(line) or _is_prose(words):
        return True
    return not line.startswith(("  ", "\t", '"', "'", "{")) and bool(_SENTENCE_START.match(words))


def _is_prose(line: str) -> bool:
    return bool(_PROSE.search(_COMMENT.sub("", _STRING_OR_BRACKET.sub("", line))))


def _logical_lines(text: str) -> list[str]:
    """Splits a text into lines, but not inside a string or inside brackets that close later."""
    spans: list[tuple[int, int]] = []
    opened: list[int] = []
    for found in _STRING_OR_BRACKET.finditer(text):
        if found[0] in "([{":
            opened.append(found.start())
        elif found[0] not in ")]}":
            spans.append(found.span())
        elif opened:
            start = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, found.end()))
    edges = [0, *itertools.chain.from_iterable(spans), len(text)]
    breaks = [
        start + found.start()
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        for found in re.finditer("\n", text[start:end])
    ]
    return [text[start + 1 : end] for start, end in itertools.pairwise([-1, *breaks, len(text)])]
