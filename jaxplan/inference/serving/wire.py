"""OpenAI's form of a chat request, of its answer, and of an error."""

import dataclasses
import json
import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pydantic

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation, Message
from jaxplan.core.responses import Request, Response, tool_names
from jaxplan.core.rows import Row
from jaxplan.data.layouts.prompts import parse_prompt

# Each of these would change the reply, so only the value that changes nothing is taken.
_NOT_SUPPORTED: dict[str, Any] = {
    **{"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}},
    **{"logprobs": False, "top_logprobs": 0, "response_format": {"type": "text"}},
    "modalities": ["text"],
}
_BOOKKEEPING = (
    "user",
    "metadata",
    "store",
    "service_tier",
    "prompt_cache_key",
    "safety_identifier",
)
_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str, param: str | None = None) -> None:
        super().__init__(message)
        kind = _KINDS.get(status, "invalid_request_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Function(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(min_length=1)]


class _NamedTool(pydantic.BaseModel):
    type: Literal["function"]
    function: _Function


class _StreamOptions(pydantic.BaseModel):
    include_usage: bool = False


class ChatRequest(pydantic.BaseModel):
    """The fields that the server acts on. Any `model` means the one that it has."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    messages: Annotated[list[dict[str, Any]], pydantic.Field(min_length=1)]
    model: str = ""
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["none", "auto", "required"] | _NamedTool = "auto"
    parallel_tool_calls: bool = True
    max_tokens: pydantic.PositiveInt | None = None
    max_completion_tokens: pydantic.PositiveInt | None = None
    temperature: Annotated[float, pydantic.Field(ge=0, le=2)] = 0.0
    top_p: Annotated[float, pydantic.Field(ge=0, le=1)] = 1.0
    seed: int | None = None
    reasoning_effort: Literal["none", "low", "medium", "high"] = "none"
    stop: str | Annotated[list[str], pydantic.Field(max_length=16)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    def request(self, max_tokens: int) -> Request:
        """`max_tokens` is the limit if the client gave none."""
        chat, choice = self._chat(), self.tool_choice
        must_call = "" if choice == "required" else None
        if isinstance(choice, _NamedTool):
            must_call = choice.function.name
        if must_call is not None and not (
            chat.tools and must_call in ("", *tool_names(chat.tools))
        ):
            problem = "tool_choice asks for a tool that is not in tools."
            raise ApiError(400, problem, "invalid_value", "tool_choice")
        sampling = Sampling(
            max_tokens=self.max_completion_tokens or self.max_tokens or max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            stop=tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)),
            seed=secrets.randbits(31) if self.seed is None else self.seed,
            reasoning_effort=None if self.reasoning_effort == "none" else self.reasoning_effort,
        )
        if choice == "none":
            return Request(Conversation(chat.messages), sampling, may_call=False)
        return Request(chat, sampling, must_call=must_call)

    def _chat(self) -> Conversation:
        try:
            chat = parse_prompt({"messages": self.messages, "tools": self.tools}, "The request")
        except InputError as error:
            raise ApiError(400, str(error), "invalid_value", "messages") from None
        messages = tuple(map(turns.literal_message, chat.messages))
        return Conversation(messages, tools=tuple(turns.literal(chat.tools)))


def parse(body: bytes) -> ChatRequest:
    try:
        fields = json.loads(body)
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"The body is not JSON in UTF-8: {error}", "invalid_json") from None
    if not isinstance(fields, dict):
        raise ApiError(400, "The body must be a JSON object.", "invalid_json")
    given = {k: v for k, v in fields.items() if v is not None and k not in _BOOKKEEPING}
    for name, neutral in _NOT_SUPPORTED.items():
        if given.pop(name, neutral) != neutral:
            raise _unsupported(name, neutral)
    try:
        return ChatRequest.model_validate(given)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise ApiError(400, f"Unknown field {name!r}.", "unknown_parameter", name) from None
        raise ApiError(400, f"{name}: {problem['msg']}.", "invalid_value", name) from None


def _unsupported(name: str, neutral: Any) -> ApiError:
    advice = f"This server takes {name} only as {json.dumps(neutral)}. Drop it."
    return ApiError(400, advice, "unsupported_parameter", name)


class Answer:
    """Writes the answer to one request, as a whole or as the chunks of a stream."""

    def __init__(self, asked: ChatRequest, model: str) -> None:
        self._asked, self._sent = asked, Message("assistant", "")
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._head["model"] = model

    def whole(self, response: Response) -> Row:
        said, calls = response.message, self._calls(response)
        message: Row = {"role": "assistant", "content": said.content or (None if calls else "")}
        message |= {"reasoning_content": said.reasoning} if said.reasoning else {}
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(response)}
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(response)}
        return self._head | body | _knowledge(response)

    def opening(self) -> Row:
        return self._chunk({"role": "assistant", "content": ""})

    def chunks(self, so_far: Message) -> Iterator[Row]:
        """What is new in the turn."""
        sent, self._sent = self._sent, so_far
        if reasoning := so_far.reasoning[len(sent.reasoning) :]:
            yield self._chunk({"reasoning_content": reasoning})
        if content := so_far.content[len(sent.content) :]:
            yield self._chunk({"content": content})

    def last_chunks(self, response: Response) -> Iterator[Row]:
        yield from self.chunks(response.message)
        for index, call in enumerate(self._calls(response)):
            yield self._chunk({"tool_calls": [{"index": index} | call]})
        yield self._chunk({}, _finish_reason(response)) | _knowledge(response)
        if self._asked.stream_options.include_usage:
            yield self._chunk({}) | {"choices": [], "usage": _usage(response)}

    def _chunk(self, delta: Row, finish_reason: str | None = None) -> Row:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def _calls(self, response: Response) -> list[Row]:
        calls = response.message.tool_calls[: None if self._asked.parallel_tool_calls else 1]
        return [
            {
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": json.dumps(call.arguments, ensure_ascii=False),
                },
            }
            for call in calls
        ]


def _finish_reason(response: Response) -> str:
    return "length" if response.cut else "tool_calls" if response.message.tool_calls else "stop"


def _usage(response: Response) -> Row:
    read, written = response.prompt_tokens, response.completion_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _knowledge(response: Response) -> Row:
    return {"knowledge": list(map(dataclasses.asdict, response.lookups))}
