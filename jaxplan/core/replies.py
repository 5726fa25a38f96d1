"""The one parser of what a model writes, whether as an agent, as a teacher or in a log."""

import dataclasses
import json
import re
from typing import Any

from jaxplan.core import continuation, decoration, marks, markup
from jaxplan.core.records import Message, ToolCall
from jaxplan.core.terminal import well_formed

_OPEN, _CLOSE = re.compile(marks.THINK_OPEN), re.compile(marks.THINK_CLOSE)
_QUOTED = re.compile(marks.QUOTED)
_OWN_NAME = re.compile(rf"\A(?:[#* ]{{0,6}}(?:Assistant|AI)\**{marks.COLON}\**\s*)+")
# What is left of a decorated label, once a stop string has taken its word.
_LEFTOVER = re.compile(r"\*\*|[-#>]+(?: \*\*)?")
_FENCED = re.compile(
    rf"(?:([A-Za-z_][\w.-]*+)\s++)?{decoration.FENCE}(?:[\w+-]*+[ \t\r]*+\n(?!{decoration.FENCE}))?"
    rf"(.*?)(?:{decoration.FENCE}|\Z)",
    re.DOTALL,
)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')
_USERS_TURN = re.compile(rf"\n[#*_> ]{{0,8}}(?:Human|User)[*_]{{0,3}}{marks.COLON}")


@dataclasses.dataclass(frozen=True)
class ParsedReply:
    """A model's turn, divided into its thinking and its `text`, which holds the `tool_calls`."""

    text: str
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()

    def __str__(self) -> str:
        return markup.with_reasoning(self.reasoning, self.text)

    def message(self) -> Message:
        return Message("assistant", self.text, reasoning=self.reasoning)


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A turn, split at its last action label. `body` runs from there to the next part."""

    before: str
    body: str

    @property
    def line(self) -> str:
        """The action of an environment whose actions are one line."""
        if (fenced := _FENCED.match(body := self.body.strip())) and not fenced[1]:
            body = fenced[2].strip()
        return decoration.unwrapped(body.partition("\n")[0], remarks=True)

    @property
    def whole(self) -> str:
        """The action with all its lines. What a fence holds is taken as it is."""
        if fenced := _FENCED.match(body := self.body.strip()):
            return f"{fenced[1] or ''} {fenced[2].strip()}".strip()
        # After quotes, what looks like a remark may be a command's options.
        lines = continuation.action_lines(body)
        return decoration.unwrapped(lines, remarks=lines.startswith(("`", "**")))


def answer_start(reply: str) -> int | None:
    """Where a reply's answer starts, or None while its thinking is open. Stop strings apply from
    there. If the prompt opened the thinking, put `<think>` before a reply that is still growing.
    """
    close = _CLOSE.search(reply)
    if _OPEN.match(reply.lstrip()):
        return close.end() if close else None
    if not close or _OPEN.search(reply, 0, close.start()):
        return 0
    if reply.count(decoration.FENCE, 0, close.start()) % 2:
        return 0
    line = reply.rfind("\n", 0, close.start()) + 1
    quotes = _QUOTED.finditer(reply[line:].partition("\n")[0])
    return 0 if any(q.start() < close.start() - line < q.end() for q in quotes) else close.end()


def split_reasoning(reply: str) -> tuple[str, str]:
    """A reply's thinking, and the rest. Thinking that is never closed leaves no rest."""
    return _split(reply, until_end=False)


def parse_turn(reply: str) -> ParsedReply:
    """An agent's turn, without whatever it went on to write for the environment or the user."""
    reasoning, text = _split(reply, until_end=True)
    lines = text.split("\n")
    while len(lines) > 1 and (not (last := lines[-1].strip()) or _LEFTOVER.fullmatch(last)):
        lines.pop()
    text = "\n".join(lines).strip()
    blocks = marks.marks(text) if markup.CALL_OPEN in text else ()
    calls = (tool_call(found["json"]) for kind, found in blocks if kind == "call")
    return ParsedReply(text, reasoning, tuple(filter(None, calls)))


def continued(start: ParsedReply, rest: str) -> ParsedReply:
    """One turn from its `start` and what was generated after that, with all its thinking first."""
    reasoning = ""
    if answer_start(rest) != 0:
        reasoning, answer = split_reasoning(rest)
        rest = f" {answer.removeprefix(start.text).lstrip()}"  # After thinking, it may start over.
    turn = parse_turn(start.text + rest)
    thinking = "\n\n".join(filter(None, [start.reasoning, reasoning, turn.reasoning]))
    return dataclasses.replace(turn, reasoning=thinking)


def prefixed(opening: str, reply: str) -> str:
    """A reply with a line put first in its answer, which is after any thinking."""
    said = parse_turn(reply)
    return markup.with_reasoning(said.reasoning, f"{opening}\n{said.text}")


def labelled_action(text: str) -> Labelled | None:
    """Finds the last action in the `text` of a `ParsedReply`."""
    label, end, is_fenced = None, None, False
    for kind, found in marks.marks(text):
        if kind == "action":
            label, end, is_fenced = found, None, False
        elif kind == "fence":
            is_fenced = True
        elif end is None and kind != "call" and not (kind == "unfence" and is_fenced):
            end = found.start()
    if label is None:
        return None
    body = text[label.end() : end]
    line, newline, rest = body.partition("\n")
    if not line.strip(" \t\r*_"):
        body = decoration.without_bullet(rest) if newline else line
    elif label["carried"] is not None and line.count(emphasis := label["emphasis"]):
        body = emphasis + body.lstrip()
    elif label["emphasis"] == '"':  # A key in a JSON object.
        value = _JSON_STRING.match(line.strip())
        body = well_formed(json.loads(value[0], strict=False)) if value else line
    return Labelled(text[: label.start()], body)


def tool_call(text: str) -> ToolCall | None:
    """The call that a JSON object names, with its arguments as an object or as text."""
    call = json_object(text.strip().removeprefix(decoration.FENCE).removeprefix("json")) or {}
    name = call.get("name", call.get("action"))
    keys = ("arguments", "parameters", "action_input")
    arguments: Any = next((call[key] for key in keys if call.get(key)), {})
    arguments = json_object(arguments) if isinstance(arguments, str) else arguments
    if name and isinstance(name, str) and isinstance(arguments, dict):
        return ToolCall(name, arguments)
    return None


def json_object(text: str) -> dict[str, Any] | None:
    """The object that a text starts with, if it could be written to a file as strict JSON."""
    try:
        value, _ = json.JSONDecoder().raw_decode(text.lstrip())
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def plain_answer(reply: str) -> str:
    """A teacher's answer, without its thinking, its Markdown, or a user's turn after it."""
    answer = _USERS_TURN.split(split_reasoning(reply)[1], maxsplit=1)[0]
    return decoration.unwrapped(decoration.without_markdown(answer))


def fields(reply: str, labels: str) -> list[tuple[str, str]]:
    """Each label that starts a line of a teacher's answer, in capitals, and the text after it.

    `labels` is a pattern with no groups. The text starts on the label's line or on the next, and
    runs to the next label.
    """
    pattern = rf"{marks.LEAD}({labels})(?:[*_`]{{0,3}}{marks.COLON}|[*_`. \t\r]{{0,8}}$)"
    answer, found = plain_answer(reply), []
    starts = list(re.finditer(pattern, answer, re.MULTILINE | re.IGNORECASE))
    for label, end in zip(starts, [*(s.start() for s in starts[1:]), None], strict=False):
        text = answer[label.end() : end]
        if opened := re.search(r"[*_`]+$", answer[label.start() : label.start(1)]):
            shut = opened[0][::-1]
            if text.startswith(shut):
                text = text.removeprefix(shut)
            elif shut not in label[0][label.end(1) - label.start() :]:
                text = opened[0] + text.lstrip()
        found.append((label[1].upper(), text.strip()))
    return found


def without_labels(text: str, labels: str) -> str:
    """Takes these labels, a pattern, off the lines that start with one."""
    pattern = rf"{marks.LEAD}(?:{labels})(?: \d+)?[*_]{{0,3}}{marks.COLON}(?:[*_]{{1,3}}(?!\S))?"
    return re.sub(pattern, "", text, flags=re.MULTILINE | re.IGNORECASE).strip()


def first_line(text: str) -> str:
    """Takes the first line of a text, without a bullet or quotes around it."""
    return decoration.unwrapped(decoration.without_bullet(text).partition("\n")[0])


def _split(reply: str, *, until_end: bool) -> tuple[str, str]:
    start = answer_start(reply)
    opening = _CLOSE.sub("", _OPEN.sub("", reply[:start]))
    text = "" if start is None else _OWN_NAME.sub("", reply[start:].lstrip())
    thinking, said, position, end = [opening], [], 0, None
    for kind, found in marks.marks(text):
        if kind == "thinking":
            thinking.append(found["reasoning"] or "")
            said.append(text[position : found.start()])
            position = found.end()
        elif kind == "end" and until_end:
            end = found.start()
            break
    reasoning = "\n\n".join(filter(None, map(str.strip, thinking)))
    text = _OWN_NAME.sub("", "".join([*said, text[position:end]]).strip())
    if said and until_end:  # A label that came straight after thinking starts a line only now.
        text = text[: next((m.start() for kind, m in marks.marks(text) if kind == "end"), None)]
    return reasoning, text
