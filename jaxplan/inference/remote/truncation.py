"""Notices a server that drops the start of a long prompt and gives no error, as Ollama does."""

import dataclasses

from jaxplan.core import images
from jaxplan.core.errors import ContextOverflowError
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import History
from jaxplan.inference.remote.chat_api import ChatApi
from jaxplan.inference.remote.connection import SetupError
from jaxplan.inference.remote.replies import Reply

# About three times what English has, so that a whole prompt is seldom in doubt.
_MOST_CHARACTERS_PER_TOKEN = 12
_PADDING = " and so on" * 4


class TruncationCheck:
    """Checks that prompts are read whole, by one more request if a token count grew too little."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}  # By the hash of a prompt that may yet be extended.
        self._longest_whole = 0

    async def require_whole(self, api: ChatApi, messages: History, reply: Reply) -> None:
        if reply.estimated or not self._is_in_doubt(api, messages, reply.tokens_read):
            return
        # If the oldest turn is not read, more words in it change nothing.
        oldest = next((n for n, message in enumerate(messages) if message.role != "system"), 0)
        padded = list(messages)
        longer = padded[oldest].content + _PADDING
        padded[oldest] = dataclasses.replace(padded[oldest], content=longer)
        try:
            probe = await api.complete(padded, Sampling(max_tokens=1))
        except ContextOverflowError:  # So this server does say when a prompt is too long.
            return
        if not probe.estimated and probe.tokens_read == reply.tokens_read:
            raise SetupError(
                f"{api.connection.url} drops the start of a prompt that is too long for its "
                f"context: of {_size(messages):,} characters it read only {reply.tokens_read:,} "
                "tokens. Raise its context, and repeat the command. For Ollama, start it as "
                "`OLLAMA_CONTEXT_LENGTH=32768 ollama serve`, or with a higher number, and take "
                "any `num_ctx` out of the model's Modelfile."
            )
        self._longest_whole = max(self._longest_whole, _size(messages))

    def _is_in_doubt(self, api: ChatApi, messages: History, count: int) -> bool:
        self._counts[hash(tuple(messages))] = count
        earlier = self._counts.pop(hash(tuple(messages[:-2])), 0)
        if api.is_ollama and _size(messages) > self._longest_whole:
            return True
        added = _size(messages[-2:] if earlier else messages)
        # Some proxies send one fixed count, which says nothing.
        is_counted = len(api.prompt_counts) > 1
        return is_counted and (count - earlier) * _MOST_CHARACTERS_PER_TOKEN < added


def _size(messages: History) -> int:
    return sum(len(images.without(message.content, "")) for message in messages)
