"""Chat rendering: the token ids that a model is prompted with, and those it is trained on."""

import array
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import cachetools
import numpy as np
import tokenizers

from jaxplan.core import images, markup
from jaxplan.core.errors import InputError
from jaxplan.core.escaping import GUARD, any_of, escaped
from jaxplan.core.prefixes import Turn, common_length, prefixes
from jaxplan.core.records import History, Message, ToolSchema
from jaxplan.core.template import Chat, Template, split_thinking
from jaxplan.core.turns import MARKERS, REPLY_TOKENS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

# Texts differ so much in length that the cache is bounded by tokens, with some for each entry.
_CACHED_TOKENS, _ENTRY_TOKENS = 1 << 22, 8


@dataclasses.dataclass(frozen=True)
class ScoredTokens:
    """A token sequence and the weight of each token in the loss: 0 for those only read.

    For a policy gradient, `policy_inputs` has a row for each scored token: its advantage, and its
    log-probability under the policy that wrote it and under the reference.
    """

    tokens: np.ndarray
    weights: np.ndarray
    policy_inputs: np.ndarray | None = None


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
        control = [t.content for t in added if t.special or t.content in MARKERS]
        self._control = any_of(control)
        self._not_for_replies = any_of(token for token in control if token not in REPLY_TOKENS)
        tags = (t.content for t in added if t.content in REPLY_TOKENS and t.content not in control)
        self._in_a_tag = re.compile(f"{GUARD}(?={any_of(tag[1:] for tag in tags).pattern})")
        # Histories repeat from turn to turn, so only their new text is tokenised.
        cache: Any = cachetools.LRUCache(_CACHED_TOKENS, lambda ids: len(ids) + _ENTRY_TOKENS)
        self._encode_piece = cachetools.cached(cache, key=str)(self._encode_piece_uncached)
        self._header = self._pieces(self._template.prompt)[-1]
        self.end_of_turn = self._encode_piece(self._template.end_of_turn)[0]
        self.stop_ids = tuple(
            sorted({self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None})
        )

    @property
    def opens_thinking(self) -> bool:
        """Whether a prompt ends inside a thinking block, so that a reply starts as thinking."""
        return self._template.opens_thinking

    def prompt(self, messages: History, tools: Sequence[ToolSchema] = ()) -> list[int]:
        """The ids that generation starts from. A final assistant message is left open."""
        if not messages or messages[-1].role != "assistant":
            return self._prompt(self._adapted(messages, tools))
        begun = markup.with_reasoning(messages[-1].reasoning, messages[-1].content)
        chat = self._adapted(messages[:-1], tools)
        return self._prompt(chat, thinking=markup.THINK_CLOSE in begun) + self.encode(begun)

    def continued(
        self, messages: History, texts: Iterable[str]
    ) -> tuple[list[int], list[list[int]]]:
        """The ids of the prompt, and of each text if it were generated from there."""
        opens_turn = messages[-1].role != "assistant"
        return self.prompt(messages), [self.encode(text, opens_turn=opens_turn) for text in texts]

    def encode(self, reply: str, *, opens_turn: bool = True) -> list[int]:
        """The ids of an assistant's text. Situation tokens are live in it, control tokens not."""
        text = escaped(self._not_for_replies, reply)
        return self._encode_reply(self._template.opening(text) if opens_turn else text)

    def spelled(self, turn: Message) -> str:
        """The text that a model writes for a turn's words and calls."""
        if not turn.tool_calls:
            return turn.content.strip()
        bare = Message("assistant", turn.content, tool_calls=turn.tool_calls)
        own = self._template.adapted([Message("user", ""), bare]).turns[-1]
        reply = self._template.reply(own).removesuffix(self._template.end_of_turn)
        return split_thinking(reply)[1].strip()

    def decode(self, ids: Iterable[int], *, opens_turn: bool = True) -> str:
        """Turns ids into text. Within a turn, it keeps the first space that SentencePiece drops."""
        before = [] if opens_turn else [self.end_of_turn]
        text = self._backend.decode([*before, *ids], skip_special_tokens=False)
        return text.removeprefix(self._backend.decode(before, skip_special_tokens=False))

    def scored(
        self,
        messages: History,
        tools: Sequence[ToolSchema] = (),
        *,
        start: int = 0,
        observation_weight: float = 0.0,
    ) -> list[ScoredTokens]:
        """Scores each assistant turn from `messages[start]` on, after the prompt it answers.

        That gives one sequence if each prompt extends the last. A template that rewrites earlier
        turns gives several. What lies between two turns gets `observation_weight`.
        """
        chat, template = self._adapted(messages, tools), self._template
        given = [index for index, message in enumerate(messages) if message.role == "assistant"]
        own = [index for index, turn in enumerate(chat.turns) if turn["role"] == "assistant"]
        # A greeting that opens the chat answers no prompt.
        replies = {n: messages[m] for m, n in zip(given, own, strict=True) if m >= max(start, 1)}

        def render(turns: Sequence[Turn], index: int) -> list[int]:
            thinking = template.thinks(chat.turns[index])
            return self._prompt(Chat(turns, chat.tools), thinking=thinking)

        sequences: list[ScoredTokens] = []
        tokens, weights = array.array("i"), array.array("f")
        prompts = prefixes(chat.turns, list(replies), render)
        for (index, message), (shared, rest) in zip(replies.items(), prompts, strict=True):
            if tokens and tokens[shared:].tolist() == rest[: len(tokens) - shared]:
                tokens.fromlist(rest[len(tokens) - shared :])
                weights += array.array("f", [observation_weight]) * (len(tokens) - len(weights))
            else:
                sequences.append(ScoredTokens(np.array(tokens), np.array(weights)))
                tokens[shared:] = array.array("i", rest)
                weights = array.array("f", [0.0]) * len(tokens)
            reply, reply_weights = self._scored_reply(message, chat.turns[index])
            tokens.fromlist(reply)
            weights.fromlist(reply_weights)
        sequences.append(ScoredTokens(np.array(tokens), np.array(weights)))
        return [each for each in sequences if each.weights[::-1].any()] or sequences[-1:]

    def _scored_reply(self, message: Message, turn: Turn) -> tuple[list[int], list[float]]:
        text = self._template.reply(turn)
        ids = self._encode_reply(text)
        weights = [float(message.is_learned)] * len(ids)
        for span in message.unscored if message.is_learned else ():
            content = escaped(self._not_for_replies, message.content)
            places = (len(escaped(self._not_for_replies, message.content[:at])) for at in span)
            before, through = (
                self._encode_reply(text[: _place(at, content, text)]) for at in places
            )
            # A token that reaches into the range is not learned. The one that ends the turn is.
            first, last = common_length(before, ids), min(len(through), len(ids) - 1)
            weights[first:last] = [0.0] * (last - first)
        return ids, weights

    def _encode_reply(self, text: str) -> list[int]:
        # By itself, text gets a leading space from SentencePiece. After the header it doesn't.
        header, ids = self._encode_piece(self._header), self._encode_rendered(self._header + text)
        return ids[len(header) :] if ids[: len(header)] == header else self._encode_rendered(text)

    def _prompt(self, chat: Chat, *, thinking: bool = False) -> list[int]:
        return self._encode_rendered(self._template.render(chat, thinking=thinking))

    def _adapted(self, messages: History, tools: Sequence[ToolSchema]) -> Chat:
        guarded = [self._guarded(message) for message in messages]
        return self._template.adapted(guarded, escaped(self._control, tools))

    def _guarded(self, message: Message) -> Message:
        if images.urls(message.content):
            raise InputError(
                "A local model reads no images. Use the environment's text form, or serve a "
                "vision model and give --endpoint."
            )
        tokens = self._not_for_replies if message.role == "assistant" else self._control
        is_plain = not (message.reasoning or message.tool_calls or message.tool_call_id)
        if is_plain and not tokens.search(message.content + message.name):
            return message
        return Message.from_json(escaped(tokens, message.to_json()))

    def _pieces(self, text: str) -> list[str]:
        """Cuts a text before each control token. No token spans a cut, so pieces encode alone."""
        cuts = [0, *(match.start() for match in self._control.finditer(text)), len(text)]
        return [text[begin:end] for begin, end in itertools.pairwise(cuts)]

    def _encode_rendered(self, text: str) -> list[int]:
        ids: list[int] = []
        for piece in self._pieces(text):
            ids += self._encode_piece(piece)
        return ids

    def _encode_piece_uncached(self, piece: str) -> list[int]:
        if GUARD not in piece:
            return self._backend.encode(piece, add_special_tokens=False).ids
        control = self._control.match(piece)
        head = control.group() if control else ""
        # A tag that is no special token would still be found whole, so the text is cut inside it.
        parts = (part.replace(GUARD, "") for part in self._in_a_tag.split(piece.removeprefix(head)))
        spelled = (self._literal.encode(part, add_special_tokens=False).ids for part in parts)
        return self._encode_piece(head) + list(itertools.chain(*spelled))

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


def _place(at: int, content: str, reply: str) -> int:
    """Where `content[at]` is in its turn's reply. A template respaces thinking and what follows."""
    thought, said = (part.strip() for part in split_thinking(content))
    if thought and at < len(content.rstrip()) - len(said):
        return max(reply.find(thought) + at - content.find(thought), 0)
    found = reply.find(said, len("".join(reply.rpartition(markup.THINK_CLOSE)[:2])))
    return max(found + at - content.rfind(said), 0)
