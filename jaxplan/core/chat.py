"""Chat rendering: the token ids that a model is prompted with, and those it is trained on."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jinja2
import numpy as np
import tokenizers

from jaxplan.core.errors import InputError
from jaxplan.core.records import History, Message

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

# Breaks up a control token inside a message until the template has been applied. Unicode sets
# this code point aside for internal use.
_GUARD = "\ufdd0"


@dataclasses.dataclass(frozen=True)
class ScoredTokens:
    """A token sequence and the weight of each token in the loss: 0 for those only read."""

    tokens: np.ndarray
    weights: np.ndarray


class ChatFormat:
    """Renders chats with a tokenizer's own template, the same way for training and generation."""

    def __init__(self, tokenizer: "PreTrainedTokenizerFast") -> None:
        if not tokenizer.chat_template:
            raise InputError("The model's tokenizer has no chat template. Use a chat model.")
        self.tokenizer = tokenizer
        self._backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        added = self._backend.get_added_tokens_decoder().values()
        self._added = _any_of(token.content for token in added)
        self._special = _any_of(token.content for token in added if token.special)
        # Histories repeat from turn to turn, so only their new text is tokenised.
        self._encode_piece = functools.lru_cache(maxsize=1 << 15)(self._encode_piece_uncached)
        self.end_of_turn = self._find_end_of_turn()
        self.stop_ids = tuple(sorted({self.end_of_turn, tokenizer.eos_token_id} - {None}))

    def prompt(self, messages: History) -> list[int]:
        """The ids that generation starts from. A final assistant message is left open."""
        if messages and messages[-1].role == "assistant":
            return self.prompt(messages[:-1]) + self.encode(messages[-1].content)
        return self._encode_rendered(self._render(messages, open_turn=True))

    def encode(self, reply: str) -> list[int]:
        """The ids of an assistant's text. Situation tokens are live in it, control tokens not."""
        return self._encode_rendered(_guard(self._special, reply))

    def decode(self, ids: Iterable[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=False)

    def scored(
        self, messages: History, *, start: int = 0, observation_weight: float = 0.0
    ) -> list[ScoredTokens]:
        """Scores each assistant turn from `messages[start]` on, after the prompt it answers.

        That gives one sequence if each prompt extends the last. A template that rewrites earlier
        turns gives several. What lies between two turns gets `observation_weight`.
        """
        sequences: list[tuple[list[int], list[float]]] = []
        for index in range(start, len(messages)):
            if messages[index].role != "assistant":
                continue
            prompt = self._encode_rendered(self._render(messages[:index], open_turn=True))
            tokens, weights = sequences[-1] if sequences else ([], [])
            if sequences and prompt[: len(tokens)] == tokens:
                sequences.pop()
                weights += [observation_weight] * (len(prompt) - len(tokens))
            else:
                weights = [0.0] * len(prompt)
            reply, reply_weights = self._scored_reply(messages[index])
            sequences.append((prompt + reply, weights + reply_weights))
        return [
            ScoredTokens(np.array(tokens, np.int32), np.array(weights, np.float32))
            for tokens, weights in sequences
        ]

    def _scored_reply(self, message: Message) -> tuple[list[int], list[float]]:
        ids = self.encode(message.content)
        weights = [1.0] * (len(ids) + 1)
        for begin, end in message.unscored:
            first, last = (len(self.encode(message.content[:at])) for at in (begin, end))
            last = len(ids) + 1 if end - begin == len(message.content) else min(last, len(ids))
            weights[first:last] = [0.0] * (last - first)
        return [*ids, self.end_of_turn], weights

    def _render(self, messages: History, *, open_turn: bool) -> str:
        rows = [
            {
                "role": m.role,
                "content": _guard(
                    self._special if m.role == "assistant" else self._added, m.content
                ),
            }
            for m in messages
        ]
        try:
            return self.tokenizer.apply_chat_template(
                rows, tokenize=False, add_generation_prompt=open_turn
            )
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template refuses these turns: {error}") from None

    def _encode_rendered(self, text: str) -> list[int]:
        # No token spans the start of an added one, so the pieces can be encoded apart.
        cuts = [0, *(match.start() for match in self._added.finditer(text)), len(text)]
        ids: list[int] = []
        for begin, end in itertools.pairwise(cuts):
            ids += self._encode_piece(text[begin:end])
        return ids

    def _encode_piece_uncached(self, piece: str) -> list[int]:
        if _GUARD not in piece:
            return self._backend.encode(piece, add_special_tokens=False).ids
        control = self._added.match(piece)
        head = control.group() if control else ""
        body = piece.removeprefix(head).replace(_GUARD, "")
        return self._encode_piece(head) + self._literal.encode(body, add_special_tokens=False).ids

    @functools.cached_property
    def _literal(self) -> tokenizers.Tokenizer:
        """The tokenizer without its added tokens, which spells them out as text."""
        spec = json.loads(self._backend.to_str()) | {"added_tokens": []}
        return tokenizers.Tokenizer.from_str(json.dumps(spec))

    def _find_end_of_turn(self) -> int:
        chat = [Message("user", "question"), Message("assistant", "sentinel")]
        closing = self._render(chat, open_turn=False).rpartition("sentinel")[2]
        if not (token := self._added.search(closing)):
            raise InputError("The model's chat template ends an assistant turn with no token.")
        return self._encode_piece(token.group())[0]


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


@functools.lru_cache(maxsize=1 << 15)
def _guard(tokens: re.Pattern[str], text: str) -> str:
    return tokens.sub(lambda match: match.group()[0] + _GUARD + match.group()[1:], text)
