"""Finds the labels and tags that give a reply its parts, however they are decorated.

Every pattern takes linear time, since a model or a server can send any text.
"""

import re
from collections.abc import Iterator

from jaxplan.core import markup
from jaxplan.core.decoration import FENCE

THINK_OPEN = r"(?:<think(?:ing)?>|\[THINK\])"
THINK_CLOSE = r"(?:</think(?:ing)?>|\[/THINK\])"
COLON = r" ?[:\uff1a]"
# What may come before a label on its line: bullets, numbers, headings' marks and the like.
LEAD = r"^(?:[^\w\n]|_){0,16}?(?:\d{1,3}[.)](?:[^\w\n]|_){1,6}?)?"

# An action's own lines may be indented or quoted, as in YAML and JSON.
_MARGIN = rf"""^(?![ \t"'{{]){LEAD}"""
_NUMBER = r"(?: ?#?\d{1,4})?"
_MOST_INDENT, _TEXT = 32, re.compile(r"\S")
_SPEAKER = r"(?i:human|user)"
_NEXT_TURN = r"<(?:tool_response|observation|\|im_start\||\|im_end\||\|eot_id\||end_of_turn)>"
# After an action, these too show that the turn is over.
_ANSWERS = r"(?-i:Obs|(?:Tool )?(?:Result|Output|Response)|Feedback|Env(?:ironment)?|Instruction)"
_END_TOKEN = r"<\|(?:endoftext|end_of_text|return|user)\|>|</s>|\[INST\]"
_WITHIN = r"(?!\n\W{0,8}(?:Observation|Human|Action|Thought)\b)"
QUOTED = (
    rf"""(?<![^\s(\[{{=,:])(?:"{{3}}(?:{_WITHIN}(?!"{{3}}).)*+"{{3}}"""
    rf"""|"(?:\\.|{_WITHIN}[^"\\])*+"|'(?:\\.|''|(?<=\w)'(?=\w)|{_WITHIN}[^'\\])*+'"""
    r"|(?<!\n)`[^`\n]++`|\u201c[^\u201c\u201d\n]*+\u201d)(?!\w)"
    r"|(?<=\w)(?:\[(?:[^\[\]\n]|\[[^\[\]\n]*+\])*+\]|\([^()\n]*+\))"
)


def _label(words: str) -> str:
    return rf"(?:{words}){_NUMBER}[*_`\]]{{0,3}}{COLON}"


def _heading(words: str) -> str:
    """A label on a line of its own needs no colon."""
    return rf"^(?:#{{1,6}} \**|\*\*)(?i:{words}){_NUMBER}\**[ \t\r]*$"


def _line(words: str, lead: str = LEAD) -> str:
    return f"{lead}{_label(f'(?i:{words})')}|{_heading(words)}"


def _action(lead: str, *, inline: bool = True) -> str:
    """An emphasis that opens before the label and isn't closed with it is `carried` on."""
    own_line = rf"""{lead}(?=[*_`"]{{0,3}}(?i:(?:next |final )?action))"""
    start = (
        rf"""(?:{own_line}|(?=[*_`"]{{0,3}}(?:Action|(?<![A-Z])ACTION)))""" if inline else own_line
    )
    return (
        rf"""{start}(?P<emphasis>\*{{1,3}}|_{{1,2}}|[`"]|)(?i:(?:next |final )?action){_NUMBER}"""
        rf"(?:(?P=emphasis)\]?{COLON}|{COLON}(?P=emphasis)|{COLON}(?P<carried>))"
        rf"|{_heading('action')}|<action>"
    )


def _any_of(**patterns: str) -> re.Pattern[str]:
    named = (f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    return re.compile("|".join(named), re.MULTILINE | re.DOTALL)


_ANYWHERE = {
    "thinking": rf"(?<![^\n>:]) {{0,8}}{THINK_OPEN}(?P<reasoning>.*?)(?:{THINK_CLOSE}|\Z)"
    rf"|{THINK_CLOSE}",
    "aside": r"<(?P<tag>reflection|knowledge)>"
    r"(?:(?:(?!<(?P=tag)>).)*?</(?P=tag)>|.*?(?=\nObservation:|\Z))",
    "call": rf"""{markup.CALL_OPEN}(?P<json>(?:"(?:\\.|[^"\\\n])*+"?|{_WITHIN}[^<"])*+)""",
}
_IN_A_THOUGHT = _any_of(
    **_ANYWHERE,
    action=_action(LEAD),
    end=f"{_line('observation')}|{_line(_SPEAKER, r'^[#*_> ]{0,8}')}|{_NEXT_TURN}",
    fence=FENCE,
)
_IN_AN_ACTION = _any_of(
    **_ANYWHERE,
    quoted=QUOTED,
    action=_action(_MARGIN),
    thought=f"{_line('thought|reflection', _MARGIN)}|[*_]{{0,3}}{_label('Thought')}",
    closing="</action>|</answer>",
    end=f"{_line(f'observation|{_SPEAKER}|assistant|system|{_ANSWERS}', _MARGIN)}"
    f"|{_NEXT_TURN}|{_END_TOKEN}|[*_(]{{0,3}}(?:{_label('Observation|OBSERVATION')}"
    rf"|\b{_label('Human|HUMAN|User|USER')}(?![ \t\r]*+\n\s*+\S))",
    fence=FENCE,
)
_IN_A_FENCED_ACTION = _any_of(
    action=_action("^(?=A)", inline=False),
    end=f"^[*#]{{0,6}} ?{_label('Observation|Human')}",
    fence=FENCE,
)


def marks(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each mark in turn, with its kind.

    "end" is where another's turn starts. In a thought that must start a line, and after an action
    it may be anywhere but in a quoted argument. A fence is "fence" as it opens, and then "unfence".
    After an action whose label starts a line, "Next action:" and one within a line are no labels.
    """
    pattern, position, fenced = _IN_A_THOUGHT, 0, False
    settled: int | None = None  # Where the action starts, if its label starts a line.
    while found := pattern.search(text, position):
        kind, position = str(found.lastgroup), found.end()
        if kind == "action":
            if _starts_a_line(found) and not (settled and "next" in found[0].lower()):
                settled = position
            elif settled and _TEXT.search(text, settled, found.start()):
                continue
        if kind == "fence":
            kind, fenced = "unfence" if fenced else "fence", not fenced
            if pattern is not _IN_A_THOUGHT:
                pattern = _IN_A_FENCED_ACTION if fenced else _IN_AN_ACTION
        elif kind in ("action", "call"):
            pattern = _IN_AN_ACTION
        elif kind in ("thought", "aside"):
            pattern, settled = _IN_A_THOUGHT, None
        if kind != "quoted":
            yield kind, found


def _starts_a_line(found: re.Match[str]) -> bool:
    before = found.string[max(0, found.start() - _MOST_INDENT) : found.start()]
    return not before.rpartition("\n")[2].strip()
