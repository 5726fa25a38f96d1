"""The agent that was trained on logs. It takes any chat, and its lookups stay inside its turn."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from jaxplan import AgentSetup, Help, History, InputError, Message, Sampling, Turn
from jaxplan.agents.responders import ModelResponder
from jaxplan.core import markup, turns
from jaxplan.core.records import Conversation
from jaxplan.core.responses import Lookup, Request, Response, before_any
from jaxplan.inference.engine import Engine
from jaxplan.methods.knowself.agent import NEVER, KnowSelfOptions, query_in
from jaxplan.methods.knowself.knowledge import load_selector
from jaxplan.methods.knowself.logs.layout import Layout, ParseAction, is_an_episode
from jaxplan.methods.knowself.selectors import NO_MATCH, Selector, WrongSelector

QUERY_TOKENS = 48


@dataclasses.dataclass(frozen=True)
class HandbookAgent:
    """With no `selector` it is a plain model. `in_prompt` is a text to add to the system turn."""

    engine: Engine
    selector: Selector | None
    layout: Layout
    _: dataclasses.KW_ONLY
    max_tokens: int
    options: KnowSelfOptions = dataclasses.field(default_factory=KnowSelfOptions)
    in_prompt: str = ""
    parse_action: ParseAction = turns.whole_action

    @classmethod
    def stored(cls, setup: AgentSetup) -> Self:
        options, own = setup.options_as(KnowSelfOptions), setup.own_knowledge
        if not (isinstance(setup.model, Engine) and own) or options.min_confidence is not None:
            raise InputError(
                "An agent that was trained on logs runs on its own weights, with no "
                "agent.min_confidence. Give its workdir or its export as the model."
            )
        selector = load_selector(own, setup.teacher, instead=setup.knowledge)
        return cls(
            *(setup.model, WrongSelector(selector) if options.wrong_entry else selector),
            Layout.load(own).also_without(selector.rules),
            max_tokens=setup.max_tokens,
            options=options,
            parse_action=setup.make_env().parse_action if setup.make_env else turns.whole_action,
        )

    def asking(self, rate: float) -> Self:
        return dataclasses.replace(self, options=self.options.changed({"knowledge_rate": rate}))

    async def respond(self, request: Request) -> Response:
        request, model = self._as_in_training(request), ModelResponder(self.engine)
        if self.selector is None:
            return await model.respond(request)
        first = await model.after("", self._first_try(request), [turns.KNOWLEDGE_OPEN])
        words = first.message.content
        if words.startswith(turns.KNOWLEDGE):
            if first.cut or set(request.sampling.stop) - {turns.STOP}:  # Those are for the reply.
                whole = dataclasses.replace(request.sampling, max_tokens=QUERY_TOKENS, stop=())
                asking = dataclasses.replace(request, sampling=whole, must_call=None, on_text=None)
                first = await model.after(
                    "", self.asking(1)._first_try(asking), [turns.KNOWLEDGE_OPEN]
                )
            query = query_in(first.message.content) or ""
            return await self.look_up(request, query, first.completion_tokens)
        if request.must_call is not None:
            return await model.respond(request)
        words = words.partition(turns.KNOWLEDGE)[0].rstrip()  # Only its opening can ask.
        return dataclasses.replace(first, message=dataclasses.replace(first.message, content=words))

    async def look_up(self, request: Request, query: str, spent: int = 0) -> Response:
        """The turn once the agent has asked with this query, for which it `spent` tokens."""
        rule = (
            await self.selector.select(request.chat.messages, query=query)
            if self.selector
            else NO_MATCH
        )
        opening = turns.knowledge_opening(rule.text, query)
        stops = [turns.KNOWLEDGE, turns.KNOWLEDGE_OPEN]
        said = await ModelResponder(self.engine).after(opening, request, stops)
        return dataclasses.replace(
            said,
            prompt_tokens=said.prompt_tokens - spent,
            completion_tokens=said.completion_tokens + spent,
            lookups=(
                Lookup(query, None if rule is NO_MATCH else rule.text, rule.title, rule.source),
            ),
        )

    async def __call__(self, history: History) -> Turn:
        return self.turn_of(await self.respond(self.request_for(history)), history)

    def request_for(self, history: History, draw: int = 0) -> Request:
        """For a step of an episode. `draw` 0 is the usual turn, and the others are samples."""
        sampling = Sampling(
            max_tokens=self.max_tokens,
            stop=(turns.STOP,),
            temperature=float(draw > 0),
            seed=turns.seed_of(history) + draw,
        )
        return self._as_in_training(Request(self.layout.chat_of(history), sampling), prompt=False)

    def turn_of(self, response: Response, history: History) -> Turn:
        said = response.message
        text = markup.with_calls(said.content, said.tool_calls)
        if is_an_episode(history):
            text = self.layout.text_for(said, turns.instruction_of(history), self.parse_action)
        return Turn(markup.with_reasoning(said.reasoning, text), help_in(response))

    def _as_in_training(self, request: Request, *, prompt: bool = True) -> Request:
        chat = self.layout.without_handbook(request.chat)
        chat = _with_system_text(chat, self.in_prompt) if prompt and self.in_prompt else chat
        return dataclasses.replace(request, chat=chat, shows_tools=self.layout.shows_tools)

    def _first_try(self, request: Request) -> Request:
        """The turn in which it may ask. A client is shown none of it if it does."""
        bias, sampling, listener = self.options.knowledge_bias, request.sampling, request.on_text
        if (rate := self.options.knowledge_rate) is not None:
            bias = -NEVER if turns.is_drawn(request.chat.messages, rate) else NEVER
        if request.must_call is not None:
            sampling, listener = dataclasses.replace(sampling, max_tokens=QUERY_TOKENS), None

        def on_text(so_far: Message) -> None:
            if listener:
                words = before_any(so_far.content, [turns.KNOWLEDGE])
                listener(dataclasses.replace(so_far, content=words))

        sampling = dataclasses.replace(
            sampling, opening_bias=(turns.KNOWLEDGE, bias) if bias else None
        )
        return dataclasses.replace(
            request, sampling=sampling, must_call=None, on_text=listener and on_text
        )


def help_in(response: Response) -> Sequence[Help]:
    return [Help("knowledge", each.query, each.text or NO_MATCH.text) for each in response.lookups]


def _with_system_text(chat: Conversation, text: str) -> Conversation:
    system = chat.messages[:1] if chat.messages[0].role == "system" else ()
    whole = Message("system", "\n\n".join([*(message.content for message in system), text]))
    return dataclasses.replace(chat, messages=(whole, *chat.messages[len(system) :]))
