"""Gives a reasoning model room to think, because its thinking counts against the token limit."""

import dataclasses
import re
from typing import Any

from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import History
from jaxplan.inference.remote.chat_api import NO_LIMIT, ChatApi, estimated_tokens
from jaxplan.inference.remote.connection import Connection, RefusedError, SetupError
from jaxplan.inference.remote.replies import Reply

_ABOUT_THE_LIMIT = re.compile(r"max_(completion_|output_?)?tokens", re.IGNORECASE)


async def complete_with_room(
    api: ChatApi, messages: History, sampling: Sampling, thinking_tokens: int, **changes: Any
) -> Reply:
    """Asks with a higher limit, and with no stop strings, which a server obeys in thinking too."""
    roomy = dataclasses.replace(sampling, max_tokens=sampling.max_tokens + thinking_tokens, stop=())
    try:
        reply = await api.complete(messages, roomy, **changes)
    except (ContextOverflowError, RefusedError) as error:
        if isinstance(error, RefusedError) and not _ABOUT_THE_LIMIT.search(error.words):
            raise
        # The limit is above the server's own, or above what the prompt leaves of the context.
        reply = await api.complete(messages, roomy, **changes, **NO_LIMIT)
    return dataclasses.replace(reply, had_room=True)


def ran_out_while_thinking(reply: Reply, sampling: Sampling) -> bool:
    """Whether a reply was cut, though its answer alone is too short to have reached the limit."""
    may_have_thought = reply.shows_thinking or reply.had_room or not reply.text
    is_unfinished = reply.cut and sampling.until_stop(reply.text) == reply.text
    is_short = estimated_tokens(reply.answer) < sampling.max_tokens
    return may_have_thought and is_unfinished and is_short


def too_little_room(connection: Connection, reply: Reply, thinking_tokens: int) -> SetupError:
    advice = (
        f"{connection.url} ran out of tokens while its model was thinking. Raise "
        f"{connection.section}.thinking_tokens, which is {thinking_tokens:,}, and repeat the "
        "command."
    )
    if reply.tokens_written < thinking_tokens:
        advice += " It wrote fewer than that, so its own context or limit may need raising instead."
    return SetupError(advice)
