"""A LanguageModel behind an OpenAI-compatible server."""

import asyncio
import dataclasses
import functools
from collections.abc import AsyncIterator, Sequence
from typing import Any

from etils import epath

from jaxplan.core import images, turns, usage
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import FilteredError, InputError, JaxplanError, NoReplyError
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.records import History, Message
from jaxplan.core.terminal import well_formed
from jaxplan.inference.remote import probes, thinking
from jaxplan.inference.remote.catalogue import ServedModel
from jaxplan.inference.remote.chat_api import KEEP_SPECIAL_TOKENS, ChatApi
from jaxplan.inference.remote.config import ClientConfig, EndpointConfig
from jaxplan.inference.remote.connection import Connection, PerLoop, UnavailableError
from jaxplan.inference.remote.dispatch import Dispatcher
from jaxplan.inference.remote.replies import Reply, ReplyCache, request_hash
from jaxplan.inference.remote.scoring import score_ending
from jaxplan.inference.remote.truncation import TruncationCheck

# Callers count their seeds up from 0, and a retry must not repeat their next sample.
_SEED_STRIDE = 1_000_003


class Endpoint:
    """A model on a server. Error messages name the keys of `config` as those of its `section`."""

    def __init__(self, config: ClientConfig, section: str) -> None:
        self._connection = Connection(config, section)
        # Any key that this section lacks, such as a budget, has its default.
        self._config = EndpointConfig.model_construct(**dict(config))
        self._dispatcher = Dispatcher(self._config, section)
        self.served, self._truncation = ServedModel(self._connection), TruncationCheck()
        # What has been found out about the server. One caller asks, and the others wait.
        self._finding_out = PerLoop(asyncio.Lock)
        self._known_api: ChatApi | None = None
        self._repeats_open_turns: bool | None = None
        self._situation_tokens_checked = self._images_checked = False

    async def check(self) -> None:
        """Fails on a wrong address, key or model name, and finds out what is `served`."""
        self.served.witness(snapshot=await probes.check_key_and_model(await self._api()))

    def keep_replies(self, folder: epath.Path) -> None:
        """Stores replies in `folder` from now on. Those there already count towards the budget."""
        self._dispatcher.cache = ReplyCache(epath.Path(folder))

    async def generate(self, messages: History, sampling: Sampling) -> Completion:
        if sampling.opening_bias:
            raise InputError("A server can't bias a reply's first token. Use a local --model.")
        if sampling.reasoning_effort:
            raise InputError("reasoning_effort needs a local --model. Set it on the server.")
        if sampling.max_tokens <= 0:
            return Completion("", cut=True)
        if messages[-1].role == "assistant" and not messages[-1].content:
            messages = messages[:-1]
        async for completion in self.stored_replies(messages, sampling):
            return completion
        return await self.generate_afresh(messages, sampling)

    async def stored_replies(
        self, messages: History, sampling: Sampling
    ) -> AsyncIterator[Completion]:
        """The good replies that this model has given to the request before."""
        earlier: list[Reply] = []
        for attempt in range(len(_attempts(sampling))):
            stored = await self._stored(await self._request(messages, sampling, attempt))
            for reply in (reply for reply in stored if _is_good(reply, sampling)):
                # The tries that led to it count as they did then, and those of an outage don't.
                while earlier:
                    earlier.pop().count_usage()
                yield _completion(reply.count_usage(), sampling)
            earlier += [reply for reply in stored if not _is_good(reply, sampling)][:1]

    async def generate_afresh(self, messages: History, sampling: Sampling) -> Completion:
        """Asks the server, whatever is stored. Raises `NoReplyError` if it gives no good reply."""
        try:
            for attempt in range(len(_attempts(sampling))):
                reply = await self._with_enough_room(messages, sampling, attempt)
                # A model may well have nothing to add to an open turn.
                if _is_good(reply, sampling) or messages[-1].role == "assistant":
                    return _completion(reply, sampling)
            usage.add(empty_replies=1)
            raise NoReplyError(
                f"{self._connection.url} sent only empty replies to a request. Check the server, "
                "and repeat the command."
            )
        except NoReplyError:
            await self._dispatcher.finish_sent()
            raise

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        prompt, endings = self._chat_format.continued(messages, continuations)
        model = (await self._api()).catalogue.model

        async def score_one(ending: list[int], text: str) -> float:
            if not ending:
                return 0.0

            async def send() -> Reply:
                reply = await score_ending(self._connection, model, prompt, ending, text)
                await self.served.confirm(reply.snapshot)
                return reply

            request = {"model": model, "prompt": prompt, "ending": ending}
            if stored := await self._stored(request):
                return stored[0].count_usage().logprob
            return (await self._dispatcher.sent(request, send)).logprob

        return list(await asyncio.gather(*map(score_one, endings, continuations)))

    @functools.cached_property
    def _chat_format(self) -> ChatFormat:
        if not self._config.tokenizer:
            raise InputError(
                f"{self._connection.url} can't score a given text without the model's tokenizer. "
                "Use --model, or --endpoint with vLLM or SGLang and the served model's Hub id or "
                "folder in endpoint.tokenizer."
            )
        from jaxplan.model.sources import open_source  # This imports JAX.

        return open_source(self._config.tokenizer).chat()

    async def _api(self) -> ChatApi:
        if self._known_api is None:
            async with self._finding_out.get():
                if self._known_api is None:
                    catalogue = await self.served.read_catalogue()
                    self._known_api = ChatApi(self._connection, catalogue)
        return self._known_api

    async def _request(self, messages: History, sampling: Sampling, attempt: int) -> dict[str, Any]:
        """What a reply is stored under. Any change to this loses the replies in old workdirs."""
        stop = [turns.OBSERVATION if each == turns.STOP else each for each in sampling.stop]
        settings = vars(sampling) | {"stop": stop}
        return {
            "model": (await self._api()).catalogue.model,
            "messages": [(m.role, m.content, *_tool_fields(m)) for m in messages],
            "sampling": {key: value for key, value in settings.items() if value is not None},
            "attempt": attempt,
        }

    async def _stored(self, request: dict[str, Any]) -> list[Reply]:
        replies = await self._dispatcher.cache.read(request_hash(request))
        return [reply for reply in replies if self.served.could_have_said(reply.snapshot)]

    async def _with_enough_room(self, messages: History, sampling: Sampling, attempt: int) -> Reply:
        """A new reply that is neither filtered nor cut off by the model's own thinking."""
        send = functools.partial(self._complete, messages, sampling, _attempts(sampling)[attempt])
        request = await self._request(messages, sampling, attempt)
        while True:  # At most twice: a reply that shows thinking gets the next one room.
            reply = await self._dispatcher.sent(request, send)
            if reply.filtered:
                raise FilteredError(f"{self._connection.url} filtered or refused its reply.")
            ran_out = thinking.ran_out_while_thinking(reply, sampling)
            if reply.had_room and ran_out:
                raise thinking.too_little_room(
                    self._connection, reply, self._config.thinking_tokens
                )
            if reply.had_room or not (ran_out or (reply.shows_thinking and not reply.answer)):
                return reply

    async def _complete(self, messages: History, wanted: Sampling, asked: Sampling) -> Reply:
        api, is_open = await self._api(), messages[-1].role == "assistant"
        keeps_markers = any(stop in turns.SITUATION_TOKENS for stop in wanted.stop)
        async with self._finding_out.get():
            if not self._images_checked and any(images.urls(m.content) for m in messages):
                await probes.check_images(api)
                self._images_checked = True
            if keeps_markers and not self._situation_tokens_checked:
                await probes.check_situation_tokens(api)
                self._situation_tokens_checked = True
            if is_open and self._repeats_open_turns is None:
                self._repeats_open_turns = await probes.repeats_an_open_turn(api)
        changes = KEEP_SPECIAL_TOKENS if keeps_markers else {}
        try:
            if api.thinks:
                room = self._config.thinking_tokens
                reply = await thinking.complete_with_room(api, messages, asked, room, **changes)
            else:
                reply = await api.complete(messages, asked, **changes)
        except UnavailableError as error:
            if error.status != 500:
                raise
            # If this fails too, the server is down. Otherwise the fault is one episode's.
            await api.complete([Message("user", "Hello.")], Sampling(max_tokens=1))
            raise NoReplyError(
                f"{self._connection.url} keeps failing on a request with HTTP 500 ({error.words}), "
                "though it answers others."
            ) from None
        await self.served.confirm(reply.snapshot)
        await self._truncation.require_whole(api, messages, reply)
        if is_open and self._repeats_open_turns and reply.text and not reply.filtered:
            reply = dataclasses.replace(reply, text=self._after(messages[-1].content, reply.text))
        api.thinks |= reply.shows_thinking or thinking.ran_out_while_thinking(reply, wanted)
        return reply

    def _after(self, opening: str, text: str) -> str:
        for start in (opening, opening.lstrip(), opening.strip()):  # Some templates trim a turn.
            if text.startswith(start):
                return text.removeprefix(start)
        raise JaxplanError(
            f"{self._connection.url} changed the start of a turn that it was to continue, to: "
            f"{self._connection.quote(text)}. Start llama-server with --reasoning-format none."
        )


def _is_good(reply: Reply, sampling: Sampling) -> bool:
    """Whether a reply is the model's own doing, and no fault of the server or of our limits."""
    # In format version 1, only its length tells a filtered reply from one that ran out of tokens.
    is_cut_early = reply.cut and not reply.estimated and reply.tokens_written < sampling.max_tokens
    is_filtered = is_cut_early if reply.filtered is None else reply.filtered
    if is_filtered or thinking.ran_out_while_thinking(reply, sampling):
        return False
    return bool(reply.answer) or ((reply.stopped or reply.cut) and not reply.shows_thinking)


def _completion(reply: Reply, sampling: Sampling) -> Completion:
    text = sampling.until_stop(reply.text)  # Some servers ignore `stop`, and some are sent none.
    if cut := reply.cut and text == reply.text:
        usage.add(cut_replies=1)
    return Completion(well_formed(text), cut)


def _tool_fields(message: Message) -> list[Any]:
    calls = [call.to_json() for call in message.tool_calls]
    return [field for field in (calls, message.tool_call_id) if field]


def _attempts(sampling: Sampling) -> list[Sampling]:
    """The request, and what is asked next if the reply is empty.

    Most servers don't say whether a stop string made it so. The same request without any tells.
    """
    seeds = [sampling.seed + n * _SEED_STRIDE for n in ((0, 1) if sampling.stop else (1, 2))]
    return [sampling, *(dataclasses.replace(sampling, stop=(), seed=seed) for seed in seeds)]
