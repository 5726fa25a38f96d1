"""What answers a client's request: a bare model, or a method's agent."""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence

from jaxplan.core import responses, turns, usage
from jaxplan.core.errors import InputError
from jaxplan.core.prefixes import common_length
from jaxplan.core.protocols import Agent, Completion, LanguageModel, Sampling
from jaxplan.core.records import History, Message, ToolCall
from jaxplan.core.responses import Lookup, Request, Response
from jaxplan.inference.engine import Engine


@dataclasses.dataclass(frozen=True)
class ModelResponder:
    """The model's own turn."""

    engine: Engine

    async def respond(self, request: Request) -> Response:
        return await self.after("", request)

    async def after(self, opening: str, request: Request, stops: Sequence[str] = ()) -> Response:
        """The turn that goes on from `opening`, which the client is not shown."""
        begun, chat = self._start_of_a_call(request), request.chat

        def on_text(text: str) -> None:
            if request.on_text:
                request.on_text(responses.settled(begun + text, request, stops))

        sampling = dataclasses.replace(request.sampling, stop=(*request.sampling.stop, *stops))
        with usage.counting() as counts:
            said = await self.engine.generate(
                [*chat.messages, Message("assistant", opening + begun)],
                sampling,
                chat.tools if request.shows_tools else (),
                on_text if request.on_text else None,
            )
        return Response(
            responses.message_in(begun + said.text, request),
            prompt_tokens=counts["tokens_read"],
            completion_tokens=counts["tokens_written"],
            cut=said.cut,
        )

    def _start_of_a_call(self, request: Request) -> str:
        """What all the calls that the request allows have in common, up to a token's end."""
        if request.must_call is None:
            return ""
        calls = (ToolCall(request.must_call or name, {name: 0}) for name in "ab")
        spelled = self.engine.model.chat.spelled
        first, second = (spelled(Message("assistant", "", tool_calls=(call,))) for call in calls)
        return first[: common_length(first, second)].rstrip(' "{')


_request: contextvars.ContextVar[Request] = contextvars.ContextVar("request")


class AgentResponder:
    """A method's turn, which comes whole, since its agent may take a first try back."""

    def __init__(self, engine: Engine, make: Callable[[LanguageModel], Agent]) -> None:
        self._agent = make(_AsRequested(engine))

    async def respond(self, request: Request) -> Response:
        if request.must_call is not None:
            raise InputError("This method's agent can't be made to call a tool. Drop tool_choice.")
        _request.set(request)
        with usage.counting() as counts:
            turn = await self._agent(request.chat.messages)
        said = responses.message_in(turn.text, request)
        last_try = turns.without_asides(_after_its_help(said.content)).strip()
        given = (each for each in turn.help if each.kind == "knowledge" and each.answer is not None)
        return Response(
            dataclasses.replace(said, content=request.sampling.until_stop(last_try)),
            prompt_tokens=counts["tokens_read"],
            completion_tokens=counts["tokens_written"],
            cut=bool(counts["cut_replies"]),
            lookups=tuple(
                Lookup(h.query, None if h.answer == turns.NOTHING_FOUND else h.answer)
                for h in given
            ),
        )


@dataclasses.dataclass(frozen=True)
class _AsRequested:
    """The engine, with the tools and the sampling of the request that is being answered."""

    engine: Engine

    async def generate(self, messages: History, sampling: Sampling) -> Completion:
        request = _request.get()
        keys = ("max_tokens", "temperature", "top_p", "seed", "reasoning_effort")
        asked = {key: getattr(request.sampling, key) for key in keys}
        own = dataclasses.replace(sampling, **asked)
        return await self.engine.generate(messages, own, request.chat.tools)

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        return await self.engine.score(messages, continuations)


def _after_its_help(text: str) -> str:
    """Drops a query and its entry, and a first try that a reflection has taken back."""
    text = text.rpartition(turns.REFLECTION_CLOSE)[2]
    return text.rpartition(turns.KNOWLEDGE_CLOSE)[2] if text.startswith(turns.KNOWLEDGE) else text
