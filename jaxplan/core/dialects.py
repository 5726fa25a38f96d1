"""The ways in which model families write thinking and calls, where `markup`'s is not theirs.

The rest of jaxplan knows only `markup`'s form. `writing` puts it into a model's dialect, and
`reading` takes it out again.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxplan.core import call_syntax, markup
from jaxplan.core.records import ToolCall, ToolSchema

_SPACE = re.compile(r"\s*+")
_START, _MESSAGE, _END = "<|start|>assistant", "<|message|>", "<|end|>"
_ANALYSIS = "<|channel|>analysis"
_NEXT_MESSAGE = re.compile(r"<\|end\|>|(?=<\|start\|>)")
# The second part is what may yet grow into a recipient.
_HEADER = re.compile(r"<\|(?:start|channel|constrain|message)\|>|\A\s*+(?:to=|(?:to?)?\Z)")
_THOUGHT, _GEMMA_HEADER = "thought\n", "<|turn>model\n"


class Divided(NamedTuple):
    """A reply so far. Its `answer` has the words, and the calls as the model wrote them."""

    thoughts: list[str]
    answer: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Channels:
    """Control tokens that divide a turn, in place of `<think>` and `</think>`.

    `divide` takes a reply and whether the model has ended it. `call_end` is the token with which
    the model waits for a result. `around_words` goes around words that come before a call.
    """

    tokens: tuple[str, ...]
    around_thinking: tuple[str, str]
    around_words: tuple[str, str] = ("", "")
    call_end: str
    reasoning_key: str
    divide: Callable[[str, bool], Divided]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """`loose` has the characters that a call's start must not end in, as tokens span them."""

    call_open: str
    call_close: str
    read: Callable[[str, int, Sequence[ToolSchema]], call_syntax.Read]
    loose: str = ""
    channels: Channels | None = None

    def calls_at(self, text: str, at: int, tools: Sequence[ToolSchema] = ()) -> call_syntax.Read:
        """The calls of the block that opens at `at`, and its end. A broken block has none."""
        try:
            calls, end = self.read(text, at + len(self.call_open), tools)
        except (ValueError, RecursionError):
            return [], at
        end += len(space[0]) if (space := _SPACE.match(text, end)) else 0
        if text.startswith(self.call_close, end):
            return calls, end + len(self.call_close)
        return (calls, end) if end == len(text) else ([], at)

    def with_plain_calls(self, answer: str, tools: Sequence[ToolSchema]) -> str:
        """Rewrites an answer's calls in `markup`'s form, up to the first that is broken."""
        parts, done = [], 0
        while (at := answer.find(self.call_open, done)) >= 0:
            calls, end = self.calls_at(answer, at, tools)
            if not calls:
                break
            parts += [answer[done:at], markup.with_calls("", calls)]
            done = end
        return "".join([*parts, answer[done:]])


def dialect_of(rendered: str, call: ToolCall) -> Dialect | None:
    """The dialect that reads a call back from a chat that ends with it."""
    for dialect in _DIALECTS:
        at = rendered.rfind(dialect.call_open)
        if at >= 0 and dialect.calls_at(rendered, at)[0] == [ToolCall(call.name, call.arguments)]:
            return dialect
    return None


def _divide_harmony(reply: str, ended: bool) -> Divided:
    """A turn is a row of messages, each with a header that names a channel or a recipient."""
    thoughts, answer = [], ""
    for count, part in enumerate(parts := _NEXT_MESSAGE.split(reply), 1):
        # A model may write words with no header.
        start = found.start() if (found := _HEADER.search(part)) else len(part)
        answer, message = answer + part[:start], part[start:]
        header, has_body, body = message.partition(_MESSAGE)
        if not has_body:  # It is text, once it can no longer become a header.
            answer += header if ended or count < len(parts) else ""
        elif call_syntax.recipient(header):
            answer += _START + message.removeprefix(_START)
        elif _ANALYSIS in header:
            thoughts.append(body)
        else:
            answer += f"\n\n{body}" if answer and body else body
    return Divided(thoughts, answer)


def _divide_gemma(reply: str, ended: bool) -> Divided:
    # After words beside a call, the template closes the turn and leaves the model to open one.
    if reply.startswith("<|turn>") and _GEMMA_HEADER.startswith(reply):
        return Divided([], "")
    answer, *channels = reply.removeprefix(_GEMMA_HEADER).split("<|channel>")
    thoughts = []
    for channel in channels:
        thought, _, words = channel.partition("<channel|>")
        thoughts.append("" if _THOUGHT.startswith(thought) else thought.removeprefix(_THOUGHT))
        answer += words
    return Divided(thoughts, answer)


_DIALECTS = (
    Dialect(
        call_open=markup.CALL_OPEN,
        call_close=markup.CALL_CLOSE,
        read=call_syntax.read_xml,
        loose="=<",
    ),
    Dialect(
        call_open="<function_calls>", call_close="</function_calls>", read=call_syntax.read_python
    ),
    Dialect(
        call_open="<|tool_call>",
        call_close="<tool_call|>",
        read=call_syntax.read_gemma,
        channels=Channels(
            tokens=(
                *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"),
                *("<|tool_response>", "<tool_response|>", call_syntax.GEMMA_QUOTE),
            ),
            around_thinking=(f"<|channel>{_THOUGHT}", "\n<channel|>"),
            call_end="<|tool_response>",
            reasoning_key="reasoning_content",
            divide=_divide_gemma,
        ),
    ),
    Dialect(
        call_open="<|start|>",
        call_close="<|call|>",
        read=call_syntax.read_harmony,
        loose=".{",
        channels=Channels(
            tokens=("<|start|>", "<|channel|>", "<|constrain|>", _MESSAGE, _END, "<|call|>"),
            around_thinking=(_ANALYSIS + _MESSAGE, _END + _START),
            around_words=(f"<|channel|>commentary{_MESSAGE}", _END + _START),
            call_end="<|call|>",
            reasoning_key="thinking",
            divide=_divide_harmony,
        ),
    ),
)
