"""What a model writes after its prompt, to give a whole turn or the start of one."""

import dataclasses
from collections.abc import Sequence

from jaxplan.core import inline, markup
from jaxplan.core.markup import THINK_CLOSE, THINK_OPEN
from jaxplan.core.prefixes import Turn, common_length
from jaxplan.core.progress import logger
from jaxplan.core.records import Message, ToolCall
from jaxplan.core.template import MARK, OPEN_THINKING, Template

_PLACE = "\ufdd1"  # Like the guard, no text has it.


class Writer:
    """Writes turns as a template does, and fills in what it leaves out of a finished turn.

    `before_answer` is what a model writes before its first word when it does not think.
    """

    def __init__(self, template: Template) -> None:
        self._template, self._has_warned = template, False
        self._dialect, self._channels = template.dialect, template.channels
        opening = "" if OPEN_THINKING.search(template.prompts[True]) else f"{THINK_OPEN}\n"
        self._around_thinking = (opening, f"\n{THINK_CLOSE}\n\n")
        if self._channels:
            self._around_thinking = self._channels.around_thinking
        if template.before_text.startswith(prompt := template.prompts[False]):
            self.before_answer = template.before_text[len(prompt) :]
        else:
            self.before_answer = self._thinking("") if template.opens_thinking else ""
        # With channels it is a header, which follows thinking too and which a call doesn't have.
        self._header = self.before_answer if self._channels else ""
        self._no_thinking = self.before_answer.removesuffix(self._header)
        if self._dialect:
            thinking = self._rendered(self._turn(Message("assistant", "a", reasoning=MARK)))
            self._around_thinking = (thinking.partition(MARK)[0], self._around_thinking[1])

    def opening(self, text: str) -> str:
        """What a model has written after its prompt, when its turn has got as far as `text`."""
        thought, said = inline.split_thinking(text)
        lead = self._thinking(thought) if THINK_CLOSE in text else self._no_thinking
        if self._dialect:
            begun = inline.begun_call(said)
            words, calls = inline.split_calls(said[: begun.start()] if begun else said)
            if begun:
                return lead + self.call_start(begun["name"], words.strip(), calls)
            if calls:
                return lead + self._calling(words, calls)[0]
        said = said.lstrip() if self._template.trims else said
        return lead + self._header + said if text else ""

    def call_start(self, name: str | None, words: str = "", calls: Sequence[ToolCall] = ()) -> str:
        """What all calls of one tool, or of any, have in common, after these words and calls."""
        first, second = (
            self._calling(words, [*calls, call])[0]
            for call in (ToolCall(name or "a"), ToolCall(name or "b", {"b": 0}))
        )
        loose = self._dialect.loose if self._dialect else ""
        return first[: common_length(first, second)].rstrip(loose)

    def reply(self, message: Message, turn: Turn) -> str:
        """What a model writes to give a message, whose `turn` is in the template's form.

        It has the token that ends the turn.
        """
        if not self._dialect:
            return self._rendered(turn)
        own = inline.lifted(message, thinking=bool(self._channels))
        # Gemma 4 and gpt-oss move words that come before a call, but a marker must open the answer.
        as_written = own.tool_calls != message.tool_calls or inline.has_marker(own.content)
        is_joined = own.content and not turn["content"] and own.reasoning
        if not (self._channels and own.tool_calls and (as_written or is_joined)):
            return self._rendered(turn)
        lead = self._thinking(own.reasoning) if own.reasoning else ""
        return lead + "".join(self._calling(own.content.strip(), own.tool_calls))

    def spelled(self, message: Message) -> str:
        """A turn's words and calls, as the text of a turn."""
        if not message.tool_calls:
            return message.content.strip()
        if self._dialect:
            said = inline.split_thinking(message.content)[1]
            return markup.with_calls(said.strip(), message.tool_calls)
        bare = Message("assistant", message.content, tool_calls=message.tool_calls)
        reply = self._rendered(self._turn(bare)).removesuffix(self._template.end_of_turn)
        return inline.split_thinking(reply)[1].strip()

    def span(self, message: Message, reply: str, start: int, end: int) -> tuple[int, int]:
        """Where a range of a message's content is in its reply."""
        content = message.content
        if not (self._channels or (self._dialect and markup.CALL_OPEN in content)):
            return _place(start, content, reply), _place(end, content, reply)

        # A dialect respells the text, so the reply is written again with a character put in. One
        # that breaks a call changes all of it, and the range then has the whole call.
        def marked(at: int) -> str:
            own = dataclasses.replace(message, content=content[:at] + _PLACE + content[at:])
            return self.reply(own, self._turn(own))

        begun = inline.begun_call(content[:start])
        first = common_length(self.opening(content[:start]) if begun else marked(start), reply)
        if end >= len(content.rstrip()) and not message.tool_calls:
            return first, len(reply)
        return first, len(reply) - common_length(marked(end)[::-1], reply[::-1])

    def _calling(self, words: str, calls: Sequence[ToolCall]) -> tuple[str, str]:
        """Words and then calls with no thinking before them, and the token that ends the turn."""
        message = Message("assistant", "" if self._channels else words, tool_calls=tuple(calls))
        text = self._rendered(self._turn(message)).removeprefix(self._no_thinking)
        end = self._template.end_of_turn
        if self._channels:
            end = self._channels.call_end if text.endswith(self._channels.call_end) else end
            before, after = self._channels.around_words
            before = self._header if inline.has_marker(words) else before
            text = before + words + after + text if words else text
        return text.removesuffix(end), end

    def _rendered(self, turn: Turn) -> str:
        template = self._template
        content, thinking = turn["content"], template.thinks(turn)
        if not (thinking or "tool_calls" in turn):
            text = (content.strip() if template.trims else content) + template.before_end
            return (
                self.before_answer + text if text or self._header else ""
            ) + template.end_of_turn
        thought, said = inline.split_thinking(content)
        thought = turn.get(template.reasoning_key, thought).strip()
        prompt, whole = template.prompts[thinking], template.finished(turn, thinking=thinking)
        if said.strip() not in whole and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The model's chat template leaves out what a turn says beside its tool calls, so "
                "only the calls are learned."
            )
        if whole.startswith(prompt) and not thought:
            return whole[len(prompt) :]
        bare = {key: value for key, value in turn.items() if key != template.reasoning_key}
        without = template.finished(bare | {"content": said})
        rest = without[common_length(without, template.before_text) :]
        if whole.startswith(prompt) and whole.count(thought, len(prompt)) > rest.count(thought):
            return whole[len(prompt) :]
        # This template drops a finished turn's thinking, which the model must still learn to write.
        return (self._thinking(thought) if thinking else self.before_answer) + rest

    def _thinking(self, thought: str) -> str:
        return thought.join(self._around_thinking)

    def _turn(self, message: Message) -> Turn:
        return self._template.adapted([Message("user", ""), message]).turns[-1]


def _place(at: int, content: str, reply: str) -> int:
    """Where `content[at]` is in its turn's reply. A template respaces thinking and what follows."""
    thought, said = (part.strip() for part in inline.split_thinking(content))
    if thought and at < len(content.rstrip()) - len(said):
        return max(reply.find(thought) + at - content.find(thought), 0)
    found = reply.find(said, len("".join(reply.rpartition(THINK_CLOSE)[:2])))
    return max(found + at - content.rfind(said), 0)
