"""Reads the tokens that a model generates as a reply in `markup`'s form, whatever its dialect."""

import dataclasses
import itertools
from collections.abc import Sequence

from jaxplan.core import inline
from jaxplan.core.chat import ChatFormat
from jaxplan.core.escaping import GUARD, any_of, escaped
from jaxplan.core.markup import THINK_CLOSE, THINK_OPEN
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.records import History, ToolSchema
from jaxplan.core.responses import before_any

# No logit is this far behind, so such a bias leaves the model no choice.
_FORCING = 100.0
_CLOSE = any_of([THINK_CLOSE])


class Reader:
    """Follows one reply. Generation goes on from `prompt + tokens`, for at most `room` tokens.

    `text` is the reply so far, and `completion` is set once it is over. Where thinking or a header
    comes before the answer, an opening bias has to wait for that. The reader then takes the
    answer's first token back and sets `starts_over`, so that it is drawn again with the bias.
    """

    def __init__(
        self,
        chat: ChatFormat,
        messages: History,
        tools: Sequence[ToolSchema],
        sampling: Sampling,
        context: int,
    ) -> None:
        self._chat, self._tools, self._sampling = chat, tools, sampling
        self._dialect, self._channels = chat.template.dialect, chat.template.channels
        self.prompt = chat.prompt(messages, tools, effort=sampling.reasoning_effort)
        start = chat.start_of(messages)
        self._opens_turn = not start
        self._in_thinking = not start and chat.ends_in_thinking(self.prompt)
        # What the prompt has of the part that the model is in, in its dialect and in `markup`'s.
        self._before = self._plain_before = ""
        if self._dialect and (begun := inline.begun_call(start)):
            self._before, self._plain_before = chat.writer.call_start(begun["name"]), begun[0]
        elif self._channels and start:
            self._before = chat.writer.before_answer
        self.tokens: list[int] = []
        self.text, self.starts_over = "", False
        self.completion: Completion | None = None
        may_lead = (
            self._in_thinking or sampling.reasoning_effort or chat.writer.before_answer.strip()
        )
        self._bias_waits = bool(sampling.opening_bias and may_lead and not start)
        self.continues = bool(start) or self._bias_waits
        if self._bias_waits and sampling.opening_bias and sampling.opening_bias[1] >= _FORCING:
            # Left to itself, the model might call a tool and open no answer at all.
            self.tokens, self._bias_waits = chat.way_to_the_answer(self.prompt), False
        self._most = min(sampling.max_tokens + len(self.tokens), context - len(self.prompt))

    @property
    def room(self) -> int:
        return self._most - len(self.tokens)

    @property
    def sampling(self) -> Sampling:
        """How to draw the tokens that come next."""
        waiting = dataclasses.replace(self._sampling, opening_bias=None)
        return waiting if self._bias_waits else self._sampling

    def add(self, tokens: Sequence[int], *, ended: bool) -> None:
        """Takes new tokens. If the model has `ended` its turn, the last is the one that did it."""
        known = len(self.tokens)
        self.tokens += tokens
        written = self.tokens[:-1] if ended else self.tokens
        self.starts_over = self._bias_waits and self._has_words(written)
        if self.starts_over:
            first = next(n for n in itertools.count(known) if self._has_words(written[: n + 1]))
            self.tokens, self._bias_waits = self.tokens[:first], False
            return
        text = self._with_plain_thinking(written, ended=ended)
        given = sum(map(len, text.partition(self._before)[:2])) if self._plain_before else 0
        kept = text[:given] + self._sampling.until_stop(text[given:])
        ended |= kept != text
        is_over = ended or not self.room
        self.text = self._with_plain_calls(kept, is_over=is_over)
        if is_over:
            self.completion = Completion(self.text, not ended, tuple(self.tokens))

    def _has_words(self, tokens: Sequence[int]) -> bool:
        answer = _divided(self._with_plain_thinking(tokens, ended=False))[1].strip()
        # Where the answer has a header, a call is a message of its own and opens no answer.
        if self._dialect and self._channels and self._chat.writer.before_answer:
            answer = answer.partition(self._dialect.call_open)[0]
        return bool(answer)

    def _with_plain_thinking(self, tokens: Sequence[int], *, ended: bool) -> str:
        """Calls are still as the model wrote them, so that a stop string finds nothing else."""
        if not (channels := self._channels):
            text = self._before + self._chat.decode(tokens, opens_turn=self._opens_turn)
            # A model that ends its turn and never closes the prompt's thinking block has answered.
            is_thinking = self._in_thinking and (not ended or THINK_CLOSE in text)
            return f"{THINK_OPEN}\n{text}" if is_thinking else text
        text = self._before + self._chat.decode_guarded(tokens)
        opening, closing = channels.around_thinking
        if self._in_thinking and (not ended or closing.strip() in text):
            text = opening + text
        thoughts, answer = channels.divide(text if ended else text.rstrip("\ufffd"), ended)
        thinking = "\n\n".join(filter(None, map(str.strip, thoughts))).replace(GUARD, "")
        if not thinking:
            return answer
        # To such a model the tag is text, so it must not end the thinking.
        thinking = f"{THINK_OPEN}\n{escaped(_CLOSE, thinking)}"
        return f"{thinking}\n{THINK_CLOSE}{answer}" if answer else thinking

    def _with_plain_calls(self, text: str, *, is_over: bool) -> str:
        if not (dialect := self._dialect):
            return text
        thinking, answer = _divided(text)
        if not is_over:  # Only a call that is whole can be told from text.
            return thinking + before_any(answer, [dialect.call_open]).replace(GUARD, "")
        plain = dialect.with_plain_calls(answer, self._tools)
        if (
            self._plain_before
        ):  # The caller has the start of the call, whether that is broken or not.
            plain = plain.partition(self._before if plain == answer else self._plain_before)[2]
        return thinking + plain.replace(GUARD, "")


def _divided(text: str) -> tuple[str, str]:
    """A reply's thinking with its tags, and the rest."""
    if not text.lstrip().startswith(THINK_OPEN):
        return "", text
    thinking, closed, answer = text.partition(THINK_CLOSE)
    return thinking + closed, answer
