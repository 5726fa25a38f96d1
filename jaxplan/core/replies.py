"""The one parser of what a model writes, whether as an agent, as a teacher or in a log."""

import dataclasses

from jaxplan.core import markup, turns
from jaxplan.core.records import ToolCall


@dataclasses.dataclass(frozen=True)
class ParsedReply:
    """`text` is what the model said, up to the end of its own turn. It holds the `tool_calls`."""

    text: str
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


def split_reasoning(reply: str) -> tuple[str, str]:
    """The thinking that a reply opens with, and the rest."""
    reasoning, _, rest = reply.rpartition(markup.THINK_CLOSE)
    return reasoning.strip().removeprefix(markup.THINK_OPEN).strip(), rest.strip()


def parse_turn(reply: str) -> ParsedReply:
    """An agent's turn, without whatever it went on to write for the environment or the user."""
    reasoning, text = split_reasoning(reply)
    return ParsedReply(text.partition(turns.OBSERVATION)[0].strip(), reasoning)
