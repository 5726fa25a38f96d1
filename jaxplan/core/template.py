"""A tokenizer's chat template, and what can be learned of it by rendering a few short chats."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import jinja2

from jaxplan.core import markup
from jaxplan.core.errors import InputError
from jaxplan.core.markup import THINK_CLOSE, THINK_OPEN
from jaxplan.core.prefixes import Turn, common_length
from jaxplan.core.progress import logger
from jaxplan.core.records import History, Message, ToolCall, ToolSchema

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

# Llama 3.2 would put today's date in each prompt, and a run resumed tomorrow would differ.
_DATE = "26 Jul 2024"
_MARK = "sentinel"
_QUESTION, _ANSWER = {"role": "user", "content": "question"}, {"role": "assistant", "content": "a"}
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ID_LENGTH = 9  # Mistral's templates take no other.
_OPEN_THINKING = re.compile(rf"{THINK_OPEN}\s*$")


@dataclasses.dataclass(frozen=True)
class Chat:
    """A chat in the form that one template takes. It has the assistant turns that it was given."""

    turns: Sequence[Turn]
    tools: Sequence[ToolSchema] = ()


class Template:
    """Renders chats with a model's template. Whatever it has no field for is given as text.

    `opens_thinking` says that a prompt ends inside a thinking block, as DeepSeek-R1's does.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerFast") -> None:
        if not tokenizer.chat_template:
            raise InputError(
                "The model's tokenizer has no chat template. Use a chat model, or put a "
                "chat_template.jinja in the model's folder."
            )
        self._tokenizer, self._has_warned = tokenizer, False
        self._learn_replies()
        self._learn_roles()
        self._learn_tools()

    def adapted(self, messages: History, tools: Sequence[ToolSchema] = ()) -> Chat:
        if self._needs_short_ids:
            messages = list(_with_short_ids(messages))
        if tools and not self._has_tools:
            system = messages[:1] if messages[0].role == "system" else ()
            listed = "\n\n".join([*(m.content for m in system), markup.tool_list(tools)])
            messages, tools = [Message("system", listed), *messages[len(system) :]], ()
        turns: list[Turn] = []
        previous = None
        for message in messages:
            turn = self._turn(message, is_first=not turns)
            last = turns[-1]["role"] if turns else None
            # Turns that the user did not write join the user's, since roles may have to alternate.
            if last == turn["role"] == "user" and (
                self._alternates or not previous == message.role == "user"
            ):
                between = "\n" if previous == message.role == "tool" else "\n\n"
                turns[-1]["content"] += between + turn["content"]
            else:
                is_greeting = message.role == "assistant" and last in (None, "system")
                turns += [_QUESTION | {"content": ""}] * (is_greeting and not self._has_greeting)
                turns.append(turn)
            previous = message.role
        return Chat(turns, tools)

    def render(self, chat: Chat, *, thinking: bool = False, open_turn: bool = True) -> str:
        """Renders a chat as text, which by default ends with the opening of the next reply."""
        try:
            return self._tokenizer.apply_chat_template(
                chat.turns,
                tools=list(chat.tools) or None,
                tokenize=False,
                add_generation_prompt=open_turn,
                enable_thinking=thinking,
                date_string=_DATE,
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(
                f"The model's chat template refuses these turns: {error} Change them, or choose a "
                "model whose template takes them."
            ) from None

    def thinks(self, turn: Turn) -> bool:
        return self._reasoning_key in turn or THINK_CLOSE in turn["content"]

    def opening(self, text: str) -> str:
        """What a model has written after its prompt, when its turn has got as far as `text`."""
        if THINK_CLOSE in text:
            thought, said = split_thinking(text)
            return self._thinking(thought) + said
        return self._before_reply + (text.lstrip() if self._trims else text) if text else ""

    def reply(self, turn: Turn) -> str:
        """What a model writes after its prompt to give `turn`, with the token that ends it."""
        content, thinking = turn["content"], self.thinks(turn)
        if not (thinking or "tool_calls" in turn):
            text = content.rstrip() if self._trims else content
            return self.opening(text + self._before_end) + self.end_of_turn
        thought, said = split_thinking(content)
        thought = turn.get(self._reasoning_key, thought).strip()
        prompt, whole = self._prompts[thinking], self._finished(turn, thinking=thinking)
        calls = turn.get("tool_calls", [])
        if calls[1:] and whole == self._finished(
            turn | {"tool_calls": calls[:1]}, thinking=thinking
        ):
            raise InputError(
                "The model's chat template writes only the first of a turn's calls. Give each call "
                "a turn of its own."
            )
        if said.strip() not in whole and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The model's chat template leaves out what a turn says beside its tool calls, so "
                "only the calls are learned."
            )
        if whole.startswith(prompt) and thought in whole[len(prompt) :]:
            return whole[len(prompt) :]
        # This template drops a finished turn's thinking, which the model must still learn to write.
        bare = {key: value for key, value in turn.items() if key != self._reasoning_key}
        whole = self._finished(bare | {"content": said})
        rest = whole[common_length(whole, self._before_text) :]
        return (self._thinking(thought) if thinking else self._before_reply) + rest

    def _turn(self, message: Message, *, is_first: bool) -> Turn:
        role, content = message.role, message.content
        if role == "system" and not (self._has_system if is_first else self._has_later_system):
            return {"role": "user", "content": content}
        if role == "tool" and not self._has_results:
            return {"role": "user", "content": markup.tool_result(content)}
        turn = message.to_json()
        turn.pop("unscored", None)
        if message.tool_calls and not self._has_calls:
            del turn["tool_calls"]
            turn["content"] = markup.with_calls(content, message.tool_calls)
        elif self._needs_text_arguments:
            turn = _with_text_arguments(turn)
        if reasoning := turn.pop("reasoning_content", ""):
            if self._reasoning_key:
                turn[self._reasoning_key] = reasoning
            else:
                turn["content"] = markup.with_reasoning(reasoning, turn["content"])
        return turn

    def _thinking(self, thought: str) -> str:
        opening = "" if _OPEN_THINKING.search(self._prompts[True]) else f"{THINK_OPEN}\n"
        return f"{opening}{thought}\n{THINK_CLOSE}\n\n"

    def _finished(self, turn: Turn, *, thinking: bool = False) -> str:
        whole = self.render(Chat([_QUESTION, turn]), thinking=thinking, open_turn=False)
        return whole.removesuffix(self._after_end)

    def _learn_replies(self) -> None:
        self._prompts = [self.render(Chat([_QUESTION]), thinking=each) for each in (False, True)]
        self.prompt = self._prompts[False]
        self.opens_thinking = bool(_OPEN_THINKING.search(self.prompt))
        plain, padded = (
            self.render(Chat([_QUESTION, _ANSWER | {"content": text}]), open_turn=False)
            for text in (_MARK, f"\t{_MARK}\t")
        )
        self._trims = plain == padded
        self._before_text, shown, closing = plain.rpartition(_MARK)
        if not shown:
            raise InputError(
                "The model's chat template leaves out a turn that is plain text, as a vision "
                "model's does. Put a chat_template.jinja for text in the model's folder."
            )
        if self._before_text.startswith(self.prompt):
            self._before_reply = self._before_text[len(self.prompt) :]
        else:
            self._before_reply = self._thinking("") if self.opens_thinking else ""
        tokens = [t for t in self._tokenizer.get_added_vocab() if t.strip() and t in closing]
        if not tokens:
            raise InputError("The model's chat template ends an assistant turn with no token.")
        first = min(tokens, key=lambda token: (closing.index(token), -len(token)))
        self._before_end, self.end_of_turn, self._after_end = closing.partition(first)
        keys = (k for k in _REASONING_KEYS if self._shows([_QUESTION, _ANSWER | {k: _MARK}]))
        self._reasoning_key = next(keys, "")

    def _learn_roles(self) -> None:
        system, marked = {"role": "system", "content": _MARK}, _QUESTION | {"content": _MARK}
        self._has_system = self._shows([system, _QUESTION])
        self._has_later_system = self._shows([_QUESTION, _ANSWER, system, _QUESTION])
        self._has_greeting = self._shows([_ANSWER | {"content": _MARK}, _QUESTION])
        self._alternates = not self._shows([marked, _QUESTION])

    def _learn_tools(self) -> None:
        parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}}
        function = {"name": _MARK, "description": "A tool.", "parameters": parameters}
        self._has_tools = self._shows([_QUESTION], [{"type": "function", "function": function}])

        def calling(call_id: str) -> Turn:
            call = ToolCall("f", {"x": _MARK}, call_id)
            return Message("assistant", "", tool_calls=(call,)).to_json()

        call_id = "a" * _ID_LENGTH
        call = calling(call_id)
        takes_objects = self._shows([_QUESTION, call])
        call = call if takes_objects else _with_text_arguments(call)
        self._has_calls = self._shows([_QUESTION, call])
        self._needs_text_arguments = self._has_calls and not takes_objects
        self._needs_short_ids = takes_objects and not self._shows([_QUESTION, calling("a")])

        def answered(role: str) -> str:
            result = {"role": role, "content": "the result", "tool_call_id": call_id, "name": "f"}
            return self._tried([_QUESTION, call, result]).replace(role, "tool")

        # A template that prints any role that it is given has a place for results only if it
        # knows of tools.
        native, unknown = answered("tool"), answered("unknown")
        knows_tools = self._has_tools or self._has_calls or native != unknown
        self._has_results = "the result" in native and knows_tools

    def _shows(self, turns: Sequence[Turn], tools: Sequence[ToolSchema] = ()) -> bool:
        return _MARK in self._tried(turns, tools)

    def _tried(self, turns: Sequence[Turn], tools: Sequence[ToolSchema] = ()) -> str:
        try:
            is_open = turns[-1]["role"] != "assistant"
            return self.render(Chat(turns, tools), thinking=True, open_turn=is_open)
        except InputError:
            return ""


def split_thinking(content: str) -> tuple[str, str]:
    """The thinking in a turn's content and the rest, divided where chat templates divide them."""
    thought, closed, said = content.rpartition(THINK_CLOSE)
    return thought.strip().removeprefix(THINK_OPEN).strip(), said.lstrip() if closed else said


def _with_text_arguments(turn: Turn) -> Turn:
    for call in turn.get("tool_calls", ()):
        function = call["function"]
        function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return turn


def _with_short_ids(messages: History) -> Iterator[Message]:
    """Gives each call an id that Mistral takes. A result with none answers the oldest call."""

    def short(call_id: str) -> str:
        digest = hashlib.sha256(call_id.encode()).hexdigest()
        return call_id if len(call_id) == _ID_LENGTH else digest[:_ID_LENGTH]

    waiting: list[str] = []
    for index, message in enumerate(messages):
        if message.role == "tool":
            named = short(message.tool_call_id)
            call_id = named if message.tool_call_id or not waiting else waiting[0]
            waiting = [each for each in waiting if each != call_id]
            yield dataclasses.replace(message, tool_call_id=call_id)
        else:
            calls = tuple(
                dataclasses.replace(call, id=short(call.id or f"{index}.{number}"))
                for number, call in enumerate(message.tool_calls)
            )
            waiting = [call.id for call in calls]
            yield dataclasses.replace(message, tool_calls=calls)
