"""Splits Markdown or plain text at its own structure, into parts that can be read alone."""

import dataclasses
import itertools
import re
import statistics
import textwrap
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from jaxplan.knowledge.similarity import rouge_l

# In characters. A section or a list of several things is split beyond the first, and one thing,
# such as a paragraph or a procedure, beyond the second.
SHORT, LONG = 400, 1200
_ALIKE, _FULL_LINE = 0.4, 60
# Plain text is often indented, and the definition of a link would belong to no block.
_PARSER = MarkdownIt().enable("table").disable(["code", "reference"])
# What people type in place of a heading: a line in bold, a question, or a line in capitals.
_TITLE = re.compile(r"\*\*[^*\n]{1,150}(?<!:)\*\*|.{1,150}\?|[A-Z][A-Z &/-]{3,80}")
_BULLET = re.compile(r"^\s*(?:[-*+\u2022]|\d{1,3}[.)])\s+")
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=[\u3002\uff01\uff1f\n])")
_WORDS = re.compile(rf"\S{{1,{LONG}}}\s*")


@dataclasses.dataclass(frozen=True)
class Part:
    """Some text, which gives way to its `parts` if it is longer than `most`, or if they do.

    `heading` is its own. `lead` introduces a list, and goes with each of its items.
    """

    text: str
    source: str
    parts: Sequence["Part"] = ()
    most: int = SHORT
    heading: str = ""
    lead: str = ""

    @property
    def splits(self) -> bool:
        return bool(self.parts) and (
            len(self.text) > self.most or any(p.splits for p in self.parts)
        )


def outline(text: str, name: str, heading: str = "") -> Part:
    """The structure of a document. Each part's source is the `name` and a line."""
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    nodes = SyntaxTreeNode(_PARSER.parse(text)).children
    return _Document(name, re.split(r"\r\n?|\n", text)).section(heading, 0, nodes)


def passage(text: str, source: str, heading: str = "") -> Part:
    """Running text, which is split between sentences only if it is long."""
    pieces = [""]
    for sentence in _SENTENCE_END.split(text) if len(text) > LONG else ():
        for piece in [sentence] if len(sentence) <= LONG else _WORDS.findall(sentence):
            pieces[-1:] = [pieces[-1] + piece] if _fit(pieces[-1], piece) else [pieces[-1], piece]
    parts = [Part(piece.strip(), source) for piece in pieces if piece.strip()]
    return Part(text, source, parts, LONG, heading)


def _fit(first: str, second: str) -> bool:
    return not first or len(first) + len(second) < LONG


@dataclasses.dataclass(frozen=True)
class _Document:
    name: str
    lines: Sequence[str]

    def section(self, heading: str, line: int, nodes: Sequence[SyntaxTreeNode]) -> Part:
        starts: list[int] = []
        for n, node in enumerate(nodes):
            if (level := _level(node)) and (not starts or level <= _level(nodes[starts[-1]])):
                starts.append(n)
        parts = list(self._blocks(nodes[: min(starts, default=None)]))
        for start, end in itertools.pairwise([*starts, len(nodes)]):
            title, below = nodes[start].children[0].content, nodes[start + 1 : end]
            first = _span(nodes[start])[0]
            # A heading with nothing below it may be a rule in itself.
            parts.append(
                self.section(title, first, below) if below else self._passage(title, first)
            )
        text = "\n\n".join(part.text for part in parts)
        source = parts[0].source if parts and not line else self._at(line)
        return Part(text, source, parts, 0 if starts else SHORT, heading)

    def _blocks(self, nodes: Sequence[SyntaxTreeNode]) -> Iterator[Part]:
        """Code stays with the text before it, and so does a list that a colon introduces."""
        last = None
        for node in (node for node in nodes if node.type != "hr"):
            block = self._block(node)
            if last and (node.type == "fence" or (last.text.rstrip("*").endswith(":"))):
                text = f"{last.text}\n{block.text}"
                if node.type != "fence" and block.parts and len(last.text) <= SHORT:
                    last = Part(text, last.source, block.parts, block.most, lead=last.text)
                    continue
                if len(text) <= LONG and not last.splits:
                    last = Part(text, last.source)
                    continue
            yield from [last] if last else ()
            last = block
        yield from [last] if last else ()

    def _block(self, node: SyntaxTreeNode) -> Part:
        start, end = _span(node)
        lines = self.lines[start:end]
        text = textwrap.dedent("\n".join(lines)).strip()
        if node.type in ("bullet_list", "ordered_list"):
            is_procedure = node.type == "ordered_list" and "\n\n" not in text
            items = list(map(self._item, node.children))
            return self._several(text, start, items, LONG if is_procedure else SHORT)
        if node.type == "table" and len(node.children) > 1:
            return self._table(text, node)
        if node.type == "paragraph" and len(lines) > 1 and not _is_wrapped(lines):
            return self._several(text, start, list(self._lines(lines, start)), SHORT)
        return self._passage(text, start)

    def _lines(self, lines: Sequence[str], start: int) -> Iterator[Part]:
        """Each line is an item, but a question or a title goes with the line that follows it."""
        held: list[str] = []
        for number, line in enumerate(lines, start):
            held.append(_BULLET.sub("", line).strip())
            if not _TITLE.fullmatch(held[-1]) or number == start + len(lines) - 1:
                yield self._passage("\n".join(held), number + 1 - len(held))
                held = []

    def _item(self, node: SyntaxTreeNode) -> Part:
        start, end = _span(node)
        text = _BULLET.sub("", textwrap.dedent("\n".join(self.lines[start:end])), count=1).strip()
        if len(node.children) < 2:
            return self._passage(text, start)
        first, *rest = map(self._block, node.children)
        first = self._passage(_BULLET.sub("", first.text, count=1), start)
        if len(first.text) > SHORT:
            return Part(text, first.source, [first, *rest], LONG)
        return Part(text, first.source, rest, LONG, lead=first.text)

    def _table(self, text: str, node: SyntaxTreeNode) -> Part:
        """A row that stands alone names its columns."""
        head, *rows = (row for group in node.children for row in group.children)
        names, items = _cells(head), []
        for row in rows:
            named = (
                f"{n}: {cell}" if n else cell
                for n, cell in zip(names, _cells(row), strict=True)
                if cell
            )
            items.append(self._passage("; ".join(named), _span(row)[0]))
        most = 0 if _are_alike([" ".join(_cells(row)) for row in rows]) else SHORT
        return Part(text, self._at(_span(node)[0]), items, most)

    def _several(self, text: str, line: int, items: Sequence[Part], most: int) -> Part:
        return Part(text, self._at(line), items, 0 if _are_alike([i.text for i in items]) else most)

    def _passage(self, text: str, line: int) -> Part:
        return passage(text.strip(), self._at(line))

    def _at(self, line: int) -> str:
        return f"{self.name}, line {line + 1}"


def _level(node: SyntaxTreeNode) -> int:
    """A heading's depth, or 0 for any other block."""
    if node.type == "heading":
        return int(node.tag[1:])
    return 7 if node.type == "paragraph" and _TITLE.fullmatch(node.children[0].content) else 0


def _are_alike(items: Sequence[str]) -> bool:
    """Items of one pattern are facts about different things, and not the sides of one thing."""
    likeness = [rouge_l(*pair) for pair in itertools.pairwise(items)]
    return len(likeness) > 1 and statistics.median(likeness) >= _ALIKE


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Whether a sentence runs on from one line to the next, so that lines are no items."""
    pairs = itertools.pairwise(map(str.strip, lines))
    return any(
        (len(line) >= _FULL_LINE or below.endswith("."))
        and line[-1:] not in ".!?;"
        and below[:1].islower()
        for line, below in pairs
    )


def _cells(row: SyntaxTreeNode) -> list[str]:
    return [cell.children[0].content for cell in row.children]


def _span(node: SyntaxTreeNode) -> tuple[int, int]:
    return node.map or (0, 0)
