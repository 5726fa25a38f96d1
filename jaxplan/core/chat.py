"""Chat rendering: the token ids that a model is prompted with, and those it is trained on."""

import array
import dataclasses
import functools
import hashlib
import itertools
import json
import pickle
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
from jaxplan.core.template import OPEN_THINKING, Chat, Template
from jaxplan.core.turns import MARKERS, REPLY_TOKENS
from jaxplan.core.writing import Writer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

# Texts differ so much in length that the cache is bounded by tokens, with some for each entry.
_CACHED_TOKENS, _ENTRY_TOKENS = 1 << 22, 8
_CACHED_PROMPT_TOKENS, _CACHED_REPLIES = 1 << 20, 256
# Enough to hold the opening of a thinking block, even if it is spelled in bytes.
_TAIL_TOKENS = 32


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
        self.tokenizer, self.template = tokenizer, Template(tokenizer)
        self.writer, channels = Writer(self.template), self.template.channels
        self._backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        # Other added tokens, such as Gemma's runs of newlines, are ordinary text.
        added = self._backend.get_added_tokens_decoder().values()
        self._also_control = {*MARKERS, *(channels.tokens if channels else ())}
        control = [t.content for t in added if t.special or t.content in self._also_control]
        self._control = any_of(control)
        self._control_ids = set(map(self._backend.token_to_id, control))
        self._takes_spaces = {t.content for t in added if t.rstrip}
        self._not_for_replies = any_of(token for token in control if token not in REPLY_TOKENS)
        tags = (t.content for t in added if t.content in REPLY_TOKENS and t.content not in control)
        self._in_a_tag = re.compile(f"{GUARD}(?={any_of(tag[1:] for tag in tags).pattern})")
        # Histories repeat from turn to turn, so only their new text is tokenised.
        cache: Any = cachetools.LRUCache(_CACHED_TOKENS, lambda ids: len(ids) + _ENTRY_TOKENS)
        self._encode_piece = cachetools.cached(cache, key=str)(self._encode_piece_uncached)
        # A log often has a row for each step, which repeats the prompts of all the steps before.
        self._prompts: Any = cachetools.LRUCache(_CACHED_PROMPT_TOKENS, len)
        self._encode_reply = functools.lru_cache(_CACHED_REPLIES)(self._encode_reply_uncached)
        self._header = self._pieces(self.template.prompts[False])[-1]
        self.end_of_turn = self._encode_piece(self.template.end_of_turn)[0]
        ends = map(self._backend.token_to_id, self.template.ends)
        stops = {self.end_of_turn, *ends, tokenizer.eos_token_id, *stop_ids}
        self.stop_ids = tuple(sorted(token for token in stops if token is not None))

    def __reduce__(self) -> tuple[Any, ...]:
        return ChatFormat, (self.tokenizer, self.stop_ids)

    @property
    def opens_thinking(self) -> bool:
        """Whether a prompt ends inside a thinking block, so that a reply starts as thinking."""
        return self.template.opens_thinking

    def prompt(
        self, messages: History, tools: Sequence[ToolSchema] = (), *, effort: str | None = None
    ) -> list[int]:
        """The ids that generation starts from. A final assistant message is left open.

        An `effort` turns thinking on, unless that message has already begun the turn without it.
        """
        template = self.template
        can_think = template.opens_thinking or template.channels or len(set(template.prompts)) > 1
        if effort and not can_think:
            raise InputError(
                "The model's chat template has no way to turn thinking on. Drop reasoning_effort."
            )
        is_open = bool(messages) and messages[-1].role == "assistant"
        chat = self._adapted(messages[:-1] if is_open else messages, tools)
        if not (start := self.start_of(messages)):
            return self._prompt(chat, thinking=bool(effort), effort=effort)
        prompt = self._prompt(chat, thinking=markup.THINK_CLOSE in start, effort=effort)
        text = self.writer.opening(escaped(self._not_for_replies, start))
        return prompt + self._encode_reply(text[self._overlap(prompt, text) :])

    def start_of(self, messages: History) -> str:
        """The text with which a final assistant message has begun the next turn."""
        if not messages or (last := messages[-1]).role != "assistant":
            return ""
        said = self.spelled(last) if last.tool_calls else last.content
        return markup.with_reasoning(last.reasoning, said)

    def ends_in_thinking(self, prompt: Sequence[int]) -> bool:
        tail = self.decode(prompt[-_TAIL_TOKENS:])
        if channels := self.template.channels:
            return tail.endswith(channels.around_thinking[0])
        return bool(OPEN_THINKING.search(tail))

    def way_to_the_answer(self, prompt: Sequence[int]) -> list[int]:
        """The ids between a prompt and the first word of an answer that needs no thinking."""
        text = self.writer.before_answer
        if not text.strip() and self.ends_in_thinking(prompt):
            text = self.writer.opening(markup.THINK_CLOSE)
        return [*self._encode_reply(text[self._overlap(prompt, text) :])]

    def continued(
        self, messages: History, texts: Iterable[str]
    ) -> tuple[list[int], list[list[int]]]:
        """The ids of the prompt, and of each text if it were generated from there."""
        opens_turn = messages[-1].role != "assistant"
        return self.prompt(messages), [self.encode(text, opens_turn=opens_turn) for text in texts]

    def encode(self, reply: str, *, opens_turn: bool = True) -> list[int]:
        """The ids of an assistant's text. Situation tokens are live in it, control tokens not."""
        text = escaped(self._not_for_replies, reply)
        return [*self._encode_reply(self.writer.opening(text) if opens_turn else text)]

    def spelled(self, turn: Message) -> str:
        """A turn's words and calls, as a text that `encode` gives the model's own form of."""
        return self.writer.spelled(turn)

    def decode(self, ids: Iterable[int], *, opens_turn: bool = True) -> str:
        """Turns ids into text. Within a turn, it keeps the first space that SentencePiece drops."""
        before = [] if opens_turn else [self.end_of_turn]
        text = self._backend.decode([*before, *ids], skip_special_tokens=False)
        return text.removeprefix(self._backend.decode(before, skip_special_tokens=False))

    def decode_guarded(self, ids: Iterable[int]) -> str:
        """Turns ids into text in which a control token that was only spelled out is broken up."""
        parts = []
        for is_control, run in itertools.groupby(ids, self._control_ids.__contains__):
            text = self.decode(run, opens_turn=False)
            parts.append(text if is_control else escaped(self._control, text))
        return "".join(parts)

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
        chat, template = self._adapted(messages, tools), self.template
        given = [index for index, message in enumerate(messages) if message.role == "assistant"]
        own = [index for index, turn in enumerate(chat.turns) if turn["role"] == "assistant"]
        # A greeting that opens the chat answers no prompt.
        replies = {n: messages[m] for m, n in zip(given, own, strict=True) if m >= max(start, 1)}
        tools_key, keys = _digest(chat.tools), {id(turn): _digest(turn) for turn in chat.turns}

        def render(turns: Sequence[Turn], index: int) -> list[int]:
            thinking = template.thinks(chat.turns[index])
            key = (thinking, tools_key, *(keys[id(turn)] for turn in turns))
            if (ids := self._prompts.get(key)) is None:
                ids = self._prompt(Chat(turns, chat.tools), thinking=thinking)
                if len(ids) < _CACHED_PROMPT_TOKENS:
                    self._prompts[key] = ids
            return ids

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
            reply, reply_weights = self._scored_reply(message, chat.turns[index], tokens)
            tokens.fromlist(reply)
            weights.fromlist(reply_weights)
        sequences.append(ScoredTokens(np.array(tokens), np.array(weights)))
        return [each for each in sequences if each.weights[::-1].any()] or sequences[-1:]

    def _scored_reply(
        self, message: Message, turn: Turn, prompt: Sequence[int]
    ) -> tuple[list[int], list[float]]:
        guarded = self._guarded(message)
        text = self.writer.reply(guarded, turn)
        given = self._overlap(prompt, text)
        ids = self._encode_reply(text[given:])
        weights = [float(message.is_learned)] * len(ids)
        for span in message.unscored if message.is_learned else ():
            start, end = (len(escaped(self._not_for_replies, message.content[:at])) for at in span)
            before, through = (
                self._encode_reply(text[given:at])
                for at in self.writer.span(guarded, text, start, end)
            )
            # A token that reaches into the range is not learned. The one that ends the turn is.
            first, last = common_length(before, ids), min(len(through), len(ids) - 1)
            weights[first:last] = [0.0] * (last - first)
        return ids, weights

    def _overlap(self, prompt: Sequence[int], reply: str) -> int:
        """How much of a reply the prompt has. After a result, Gemma 4's opens the thinking."""
        opening = channels.around_thinking[0] if (channels := self.template.channels) else ""
        is_given = opening and reply.startswith(opening) and self.ends_in_thinking(prompt)
        return len(opening) if is_given else 0

    def _encode_reply_uncached(self, text: str) -> list[int]:
        # By itself, text gets a leading space from SentencePiece. After the header it doesn't.
        header, ids = self._encode_piece(self._header), self._encode_rendered(self._header + text)
        return ids[len(header) :] if ids[: len(header)] == header else self._encode_rendered(text)

    def _prompt(self, chat: Chat, *, thinking: bool, effort: str | None = None) -> list[int]:
        return self._encode_rendered(self.template.render(chat, thinking=thinking, effort=effort))

    def _adapted(self, messages: History, tools: Sequence[ToolSchema]) -> Chat:
        guarded = [self._guarded(message) for message in messages]
        return self.template.adapted(guarded, escaped(self._control, tools))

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
        rest = piece.removeprefix(head)
        rest = rest.lstrip() if head in self._takes_spaces else rest  # As Phi-3's headers do.
        # A tag that is no special token would still be found whole, so the text is cut inside it.
        parts = (part.replace(GUARD, "") for part in self._in_a_tag.split(rest))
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
            token["special"] |= token["content"] in self._also_control
        literal = tokenizers.Tokenizer.from_str(json.dumps(spec))
        literal.encode_special_tokens = True
        return literal


def _digest(value: Any) -> bytes:
    """Equal values nearly always have one digest, and different ones never do."""
    return hashlib.sha256(pickle.dumps(value)).digest()
