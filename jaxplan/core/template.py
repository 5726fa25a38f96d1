"""A tokenizer's chat template, and what can be learned of it by rendering a few short chats."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jinja2

from jaxplan.core import call_syntax, dialects, inline, markup
from jaxplan.core.errors import InputError
from jaxplan.core.escaping import GUARD
from jaxplan.core.fixed_date import DATE_STRING, with_fixed_date
from jaxplan.core.markup import THINK_CLOSE, THINK_OPEN
from jaxplan.core.prefixes import Turn
from jaxplan.core.records import History, Message, ToolCall, ToolSchema

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

MARK = "sentinel"
_QUESTION, _ANSWER = {"role": "user", "content": "question"}, {"role": "assistant", "content": "a"}
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ID_LENGTH = 9  # Mistral's templates take no other.
OPEN_THINKING = re.compile(rf"{THINK_OPEN}\s*$")
# SmolLM3 prints a schema with `repr`, which spells the guard out.
_SPELLED_GUARD = re.compile(rf"(?<=[<\[]){re.escape(ascii(GUARD)[1:-1])}")


@dataclasses.dataclass(frozen=True)
class Chat:
    """A chat in the form that one template takes. It has the assistant turns that it was given."""

    turns: Sequence[Turn]
    tools: Sequence[ToolSchema] = ()


class Template:
    """Renders chats with a model's template. Whatever it has no field for is given as text.

    `opens_thinking` says that a prompt ends inside a thinking block, as DeepSeek-R1's does.
    `prompts` are those for one question, with thinking off and on. A plain answer to it comes
    after `before_text`, and `before_end` and `end_of_turn` follow. `ends` has each token that may
    end a turn. `dialect` is None if calls are JSON, or are in a form that jaxplan can't read.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerFast") -> None:
        if not tokenizer.chat_template:
            raise InputError(
                "The model's tokenizer has no chat template. Use a chat model, or put a "
                "chat_template.jinja in the model's folder."
            )
        self._tokenizer, self._reprs_tools = tokenizer, False
        self._learn_replies()
        self._learn_roles()
        self._learn_tools()
        self._learn_dialect()

    def adapted(self, messages: History, tools: Sequence[ToolSchema] = ()) -> Chat:
        if self.dialect:
            messages = [self._lifted(message) for message in messages]
        # Gemma 4 finds the name of a result's tool by the id.
        if self._needs_short_ids or self.channels:
            messages = list(_with_short_ids(messages))
        if self._needs_descriptions:
            tools = list(map(_described, tools))
        if tools and not self._has_tools:
            system = messages[:1] if messages[0].role == "system" else ()
            listed = markup.TOOLS_HEADING if self._has_text_fields else markup.tool_list(tools)
            listed = "\n\n".join([*(m.content for m in system), listed])
            messages = [Message("system", listed), *messages[len(system) :]]
        turns: list[Turn] = []
        previous, is_called = None, False
        for message in messages:
            turn = self._turn(message, is_first=not turns, is_called=is_called)
            is_called = is_called if message.role == "tool" else bool(message.tool_calls)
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
        if tools and self._has_text_fields and not self._has_tools:
            turns[0]["functions"] = json.dumps(list(tools), ensure_ascii=False)
        return Chat(turns, tools if self._has_tools else ())

    def render(
        self,
        chat: Chat,
        *,
        thinking: bool = False,
        open_turn: bool = True,
        effort: str | None = None,
    ) -> str:
        """Renders a chat as text, which by default ends with the opening of the next reply."""
        tools = list(chat.tools) or None
        try:
            text = self._tokenizer.apply_chat_template(
                chat.turns,
                tools=tools,
                chat_template=with_fixed_date(self._tokenizer.get_chat_template(tools=tools)),
                tokenize=False,
                add_generation_prompt=open_turn,
                enable_thinking=thinking,
                date_string=DATE_STRING,
                **({"reasoning_effort": effort} if effort else {}),
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(
                f"The model's chat template refuses these turns: {error} Change them, or choose a "
                "model whose template takes them."
            ) from None
        return _SPELLED_GUARD.sub(GUARD, text) if self._reprs_tools and chat.tools else text

    def finished(self, turn: Turn, *, thinking: bool = False) -> str:
        """One question and this turn, up to the token that ends it."""
        whole = self.render(Chat([_QUESTION, turn]), thinking=thinking, open_turn=False)
        return whole.removesuffix(self._after_end)

    def thinks(self, turn: Turn) -> bool:
        return self.reasoning_key in turn or THINK_CLOSE in turn["content"]

    def _lifted(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        return inline.lifted(message, thinking=bool(self.channels))

    def _turn(self, message: Message, *, is_first: bool, is_called: bool) -> Turn:
        role, content = message.role, message.content
        if role == "system" and not (self._has_system if is_first else self._has_later_system):
            return {"role": "user", "content": content}
        if role == "tool" and self._has_text_fields and not self._has_results:
            return {"role": "environment", "content": content}
        # A channel for results exists only after a call.
        if role == "tool" and not (self._has_results and (is_called or not self.channels)):
            return {"role": "user", "content": markup.tool_result(content)}
        if message.tool_calls[1:] and self._drops_calls:
            raise InputError(
                "The model's chat template writes only the first of a turn's calls. Give each call "
                "a turn of its own."
            )
        turn = message.to_json()
        turn.pop("unscored", None)
        if message.tool_calls and self._has_text_fields and not self._has_calls:
            turn["function_calls"] = call_syntax.write_python(message.tool_calls)
        elif message.tool_calls and not self._has_calls:
            del turn["tool_calls"]
            turn["content"] = markup.with_calls(content, message.tool_calls)
        elif self._needs_text_arguments:
            turn = _with_text_arguments(turn)
        if reasoning := turn.pop("reasoning_content", ""):
            if message.tool_calls and content and self._words_are_thinking:
                turn |= {self.reasoning_key: f"{reasoning}\n\n{content}", "content": ""}
            elif self.reasoning_key:
                turn[self.reasoning_key] = reasoning
            else:
                turn["content"] = markup.with_reasoning(reasoning, turn["content"])
        return turn

    def _learn_replies(self) -> None:
        self.prompts = [self.render(Chat([_QUESTION]), thinking=each) for each in (False, True)]
        self.opens_thinking = bool(OPEN_THINKING.search(self.prompts[False]))
        plain, padded = (
            self.render(Chat([_QUESTION, _ANSWER | {"content": text}]), open_turn=False)
            for text in (MARK, f"\t{MARK}\t")
        )
        self.trims = plain == padded
        self.before_text, shown, closing = plain.rpartition(MARK)
        if not shown:
            raise InputError(
                "The model's chat template leaves out a turn that is plain text, as a vision "
                "model's does. Put a chat_template.jinja for text in the model's folder."
            )
        if not (first := self._first_token(closing)):
            raise InputError("The model's chat template ends an assistant turn with no token.")
        self.before_end, self.end_of_turn, self._after_end = closing.partition(first)
        keys = (k for k in _REASONING_KEYS if self._shows([_QUESTION, _ANSWER | {k: MARK}]))
        self.reasoning_key = next(keys, "")

    def _learn_roles(self) -> None:
        system, marked = {"role": "system", "content": MARK}, _QUESTION | {"content": MARK}
        self._has_system = self._shows([system, _QUESTION])
        self._has_later_system = self._shows([_QUESTION, _ANSWER, system, _QUESTION])
        self._has_greeting = self._shows([_ANSWER | {"content": MARK}, _QUESTION])
        self._alternates = not self._shows([marked, _QUESTION])

    def _learn_tools(self) -> None:
        parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}}
        function = {"name": MARK, "description": "A tool.", "parameters": parameters}

        def listing(**fields: Any) -> str:
            return self._tried([_QUESTION], [{"type": "function", "function": fields}])

        self._has_tools = MARK in listing(**function)
        self._needs_descriptions = self._has_tools and not listing(name="f", parameters=parameters)
        self._reprs_tools = f"'{MARK}'" in listing(**function)

        def calling(call_id: str) -> Turn:
            call = ToolCall("f", {"x": MARK}, call_id)
            return Message("assistant", "", tool_calls=(call,)).to_json()

        call_id = "a" * _ID_LENGTH
        call = calling(call_id)
        takes_objects = self._shows([_QUESTION, call])
        call = call if takes_objects else _with_text_arguments(call)
        self._has_calls = self._shows([_QUESTION, call])
        self._needs_text_arguments = self._has_calls and not takes_objects
        self._needs_short_ids = takes_objects and not self._shows([_QUESTION, calling("a")])
        twice = call | {"tool_calls": call["tool_calls"] * 2}
        self._drops_calls = self._has_calls and self._tried([_QUESTION, twice]) == self._tried(
            [_QUESTION, call]
        )
        # OLMo 3's templates take tools and calls as text in fields, and those for Think only so.
        self._has_text_fields = self._shows([_QUESTION, _ANSWER | {"function_calls": MARK}])

        def answered(role: str) -> str:
            result = {"role": role, "content": "the result", "tool_call_id": call_id, "name": "f"}
            return self._tried([_QUESTION, call, result]).replace(role, "tool")

        # A template that prints any role that it is given has a place for results only if it
        # knows of tools.
        native, unknown = answered("tool"), answered("unknown")
        knows_tools = self._has_tools or self._has_calls or native != unknown
        self._has_results = "the result" in native and knows_tools

    def _learn_dialect(self) -> None:
        call = ToolCall("f", {"x": MARK})
        turn = Message("assistant", "", tool_calls=(call,)).to_json()
        as_text = {"function_calls": call_syntax.write_python([call])}
        rendered = self._tried([_QUESTION, turn | as_text])
        self.dialect = dialects.dialect_of(rendered, call)
        self.channels = self.dialect.channels if self.dialect else None
        self.ends, self._words_are_thinking = {self.end_of_turn}, False
        if self.channels:
            self.reasoning_key = self.channels.reasoning_key
            self.ends.add(self.channels.call_end)
            # gpt-oss takes words beside a call for thinking, and refuses a turn that has both.
            both = turn | {"content": "a", self.reasoning_key: "b"}
            self._words_are_thinking = not self._tried([_QUESTION, both])
        elif self.dialect:
            # OLMo 3 ends a chat's last turn with one token, and the others with another.
            earlier = self._tried([_QUESTION, _ANSWER | {"content": MARK}, _QUESTION])
            self.ends.add(self._first_token(earlier.partition(MARK)[2]) or self.end_of_turn)

    def _first_token(self, text: str) -> str:
        tokens = (t for t in self._tokenizer.get_added_vocab() if t.strip() and t in text)
        return min(tokens, key=lambda token: (text.index(token), -len(token)), default="")

    def _shows(self, turns: Sequence[Turn], tools: Sequence[ToolSchema] = ()) -> bool:
        return MARK in self._tried(turns, tools)

    def _tried(self, turns: Sequence[Turn], tools: Sequence[ToolSchema] = ()) -> str:
        try:
            is_open = turns[-1]["role"] != "assistant"
            return self.render(Chat(turns, tools), thinking=True, open_turn=is_open)
        except InputError:
            return ""


def _described(tool: ToolSchema) -> ToolSchema:
    """OpenAI's API lets a tool have no description, and gpt-oss's template doesn't."""
    function = tool["function"]
    return {**tool, "function": {**function, "description": function.get("description") or ""}}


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
