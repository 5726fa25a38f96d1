"""Chat rendering: the token ids that a model is prompted with, and those it is trained on."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import tokenizers

from jaxplan.core import images
from jaxplan.core.errors import InputError
from jaxplan.core.memo import TextMemo
from jaxplan.core.records import History, Message
from jaxplan.core.template import Template
from jaxplan.core.turns import MARKERS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

# Breaks up a control token inside a message until the template has been applied. Unicode sets
# this code point aside for internal use.
_GUARD = "\ufdd0"


@dataclasses.dataclass(frozen=True)
class ScoredTokens:
    """A token sequence and the weight of each token in the loss: 0 for those only read.

    For a policy gradient, `credit` has a row for each scored token: its advantage, and its
    log-probability under the policy that wrote it and under the reference.
    """

    tokens: np.ndarray
    weights: np.ndarray
    credit: np.ndarray | None = None


class ChatFormat:
    """Renders chats with a tokenizer's own template, the same way for training and generation.

    Generation stops at the end of a turn, at EOS, and at any further `stop_ids`.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerFast", stop_ids: Iterable[int] = ()) -> None:
        self.tokenizer, self._template = tokenizer, Template(tokenizer)
        self._backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        # Other added tokens, such as Gemma's runs of newlines, are ordinary text.
        added = self._backend.get_added_tokens_decoder().values()
        self._special = _any_of(t.content for t in added if t.special)
        self._control = _any_of(t.content for t in added if t.special or t.content in MARKERS)
        # Histories repeat from turn to turn, so only their new text is tokenised.
        self._encode_piece = TextMemo(self._encode_piece_uncached)
        self._header = self._pieces(self._template.prompt)[-1]
        closing = self._template.after_reply
        if not (end := _any_of(t.content for t in added if t.content.strip()).search(closing)):
            raise InputError("The model's chat template ends an assistant turn with no token.")
        self._before_end = closing[: end.start()]
        self.end_of_turn = self._encode_piece(end.group())[0]
        self.stop_ids = tuple(
            sorted({self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None})
        )

    def prompt(self, messages: History) -> list[int]:
        """The ids that generation starts from. A final assistant message is left open."""
        if messages and messages[-1].role == "assistant":
            return self.prompt(messages[:-1]) + self.encode(messages[-1].content)
        return self._prompt(messages)

    def continued(
        self, messages: History, texts: Iterable[str]
    ) -> tuple[list[int], list[list[int]]]:
        """The ids of the prompt, and of each text if it were generated from there."""
        opens_turn = messages[-1].role != "assistant"
        return self.prompt(messages), [self.encode(text, opens_turn=opens_turn) for text in texts]

    def encode(self, reply: str, *, opens_turn: bool = True) -> list[int]:
        """The ids of an assistant's text. Situation tokens are live in it, control tokens not."""
        if opens_turn and reply:
            reply = self._template.before_reply + (
                reply.lstrip() if self._template.trims else reply
            )
        # By itself, text gets a leading space from SentencePiece. After the header it doesn't.
        text, header = _guard(self._special, reply), self._encode_piece(self._header)
        ids = self._encode_rendered(self._header + text)
        return ids[len(header) :] if ids[: len(header)] == header else self._encode_rendered(text)

    def decode(self, ids: Iterable[int], *, opens_turn: bool = True) -> str:
        """SentencePiece drops a text's first space. Within a turn, that space divides two words."""
        before = [] if opens_turn else [self.end_of_turn]
        text = self._backend.decode([*before, *ids], skip_special_tokens=False)
        return text.removeprefix(self._backend.decode(before, skip_special_tokens=False))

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
            prompt = self._prompt(messages[:index], thinking="</think>" in messages[index].content)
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
        text = message.content.rstrip() if self._template.trims else message.content
        ids = self.encode(text + self._before_end)
        weights = [1.0] * (len(ids) + 1)
        for begin, end in message.unscored:
            first, last = (min(len(self.encode(text[:at])), len(ids)) for at in (begin, end))
            last = len(ids) + 1 if end - begin == len(message.content) else last
            weights[first:last] = [0.0] * (last - first)
        return [*ids, self.end_of_turn], weights

    def _prompt(self, messages: History, *, thinking: bool = False) -> list[int]:
        guarded = [self._guarded(message) for message in messages]
        return self._encode_rendered(self._template.render(guarded, thinking=thinking))

    def _guarded(self, message: Message) -> Message:
        if images.urls(message.content):
            raise InputError(
                "A local model reads no images. Use the environment's text form, or serve a "
                "vision model and give --endpoint."
            )
        tokens = self._special if message.role == "assistant" else self._control
        if not tokens.search(message.content):
            return message
        return Message(message.role, _guard(tokens, message.content))

    def _pieces(self, text: str) -> list[str]:
        """No token spans the start of a control token, so these can be encoded apart."""
        cuts = [0, *(match.start() for match in self._control.finditer(text)), len(text)]
        return [text[begin:end] for begin, end in itertools.pairwise(cuts)]

    def _encode_rendered(self, text: str) -> list[int]:
        ids: list[int] = []
        for piece in self._pieces(text):
            ids += self._encode_piece(piece)
        return ids

    def _encode_piece_uncached(self, piece: str) -> list[int]:
        if _GUARD not in piece:
            return self._backend.encode(piece, add_special_tokens=False).ids
        control = self._control.match(piece)
        head = control.group() if control else ""
        body = piece.removeprefix(head).replace(_GUARD, "")
        return self._encode_piece(head) + self._literal.encode(body, add_special_tokens=False).ids

    @functools.cached_property
    def _literal(self) -> tokenizers.Tokenizer:
        """The tokenizer that spells control tokens out, for text that follows one."""
        text = self._backend.to_str().replace(
            '"prepend_scheme":"first"', '"prepend_scheme":"never"'
        )
        spec = json.loads(text)
        for token in spec["added_tokens"]:
            token["special"] |= token["content"] in MARKERS
        literal = tokenizers.Tokenizer.from_str(json.dumps(spec))
        literal.encode_special_tokens = True
        return literal


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _guard(tokens: re.Pattern[str], text: str) -> str:
    return tokens.sub(lambda match: match.group()[0] + _GUARD + match.group()[1:], text)
