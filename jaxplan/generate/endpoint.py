"""A LanguageModel behind an OpenAI-compatible server."""

import asyncio
import dataclasses
import functools
from collections.abc import Sequence

from etils import epath

from jaxplan.core import images, tally, turns
from jaxplan.core.chat import ChatFormat
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.records import History
from jaxplan.generate.remote import probes
from jaxplan.generate.remote.catalogue import read_catalogue
from jaxplan.generate.remote.chat_api import KEEP_SPECIAL_TOKENS, ChatApi
from jaxplan.generate.remote.connection import Connection
from jaxplan.generate.remote.dispatch import Dispatcher
from jaxplan.generate.remote.per_loop import PerLoop
from jaxplan.generate.remote.replies import Reply, ReplyCache
from jaxplan.generate.remote.scoring import score_ending

# Callers count their seeds up from 0, and a retry must not repeat their next sample.
_SEED_STRIDE = 1_000_003


class Endpoint:
    """`url` ends in `/v1`. `model` may be left out if the server lists only one.

    Error messages name each keyword as a key of the config's `section`.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        section: str = "endpoint",
        key_variable: str = "OPENAI_API_KEY",
        concurrency: int = 16,
        timeout: float = 120.0,
        retries: int = 6,
        budget: int | None = None,
        thinking_tokens: int = 8192,
        tokenizer: str | None = None,
        has_concurrency: bool = True,
    ) -> None:
        for key, is_valid, wanted in (
            ("concurrency", concurrency >= 1, "at least 1"),
            ("budget", budget is None or budget >= 0, "at least 0"),
        ):
            if not is_valid:
                raise InputError(f"{section}.{key} must be {wanted}.")
        self._connection = Connection(
            url,
            section=section,
            key_variable=key_variable,
            timeout=timeout,
            retries=retries,
            has_concurrency=has_concurrency,
        )
        self._dispatcher = Dispatcher(section=section, concurrency=concurrency, budget=budget)
        self._model, self._tokenizer = model, tokenizer
        # What has been found out about the server. One caller asks, and the others wait.
        self._finding_out = PerLoop(asyncio.Lock)
        self._known_api: ChatApi | None = None
        self._repeats_open_turns: bool | None = None
        self._situation_tokens_checked = self._images_checked = False

    async def check(self) -> None:
        """Fails on a wrong address, key or model name. It writes no file."""
        await probes.check_key_and_model(await self._api())

    def keep_replies(self, folder: epath.Path) -> None:
        """Stores replies in `folder` from now on. Those there already count towards the budget."""
        self._dispatcher.cache = ReplyCache(epath.Path(folder))

    async def generate(self, messages: History, sampling: Sampling) -> Completion:
        if sampling.opening_bias:
            raise InputError("A server can't bias a reply's first token. Use a local --model.")
        if sampling.max_tokens <= 0:
            return Completion("", cut=True)
        if messages[-1].role == "assistant" and not messages[-1].content:
            messages = messages[:-1]
        for attempt, asked in enumerate(_attempts(sampling)):
            send = functools.partial(self._complete, messages, sampling, asked)
            request = {
                "model": (await self._api()).catalogue.model,
                "messages": [(message.role, message.content) for message in messages],
                "sampling": {
                    key: value for key, value in vars(sampling).items() if value is not None
                },
                "attempt": attempt,
            }
            reply = await self._dispatcher.reply(request, send)
            if reply.text.strip() or reply.stopped or messages[-1].role == "assistant":
                break
        else:
            tally.add(empty_replies=1)
        text = sampling.until_stop(reply.text)  # Some servers ignore `stop`.
        cut = reply.cut and text == reply.text
        if cut:
            tally.add(cut_replies=1)
        return Completion(text, cut)

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        prompt, endings = self._chat_format.continued(messages, continuations)
        model = (await self._api()).catalogue.model

        async def score_one(ending: list[int], text: str) -> float:
            if not ending:
                return 0.0
            send = functools.partial(score_ending, self._connection, model, prompt, ending, text)
            request = {"model": model, "prompt": prompt, "ending": ending}
            return (await self._dispatcher.reply(request, send)).logprob

        return list(await asyncio.gather(*map(score_one, endings, continuations)))

    @functools.cached_property
    def _chat_format(self) -> ChatFormat:
        if not self._tokenizer:
            raise InputError(
                f"{self._connection.url} can't score a given text without the model's tokenizer. "
                "Use --model, or --endpoint with vLLM or SGLang and the served model's Hub id or "
                "folder in endpoint.tokenizer."
            )
        from jaxplan.model.sources import open_source  # This imports JAX.

        return open_source(self._tokenizer).chat()

    async def _api(self) -> ChatApi:
        if self._known_api is None:
            async with self._finding_out.get():
                if self._known_api is None:
                    catalogue = await read_catalogue(self._connection, self._model)
                    self._known_api = ChatApi(self._connection, catalogue)
        return self._known_api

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
        reply = await api.complete(messages, asked, **KEEP_SPECIAL_TOKENS if keeps_markers else {})
        if is_open and self._repeats_open_turns and reply.text:
            return dataclasses.replace(reply, text=self._after(messages[-1].content, reply.text))
        return reply

    def _after(self, opening: str, text: str) -> str:
        for start in (opening, opening.lstrip(), opening.strip()):  # Some templates trim a turn.
            if text.startswith(start):
                return text.removeprefix(start)
        raise JaxplanError(
            f"{self._connection.url} changed the start of a turn that it was to continue, to: "
            f"{self._connection.quote(text)}. Start llama-server with --reasoning-format none."
        )


def _attempts(sampling: Sampling) -> list[Sampling]:
    """The request, and what is asked next if the reply is empty.

    Most servers don't say whether a stop string made it so. The same request without any tells.
    """
    seeds = [sampling.seed + n * _SEED_STRIDE for n in ((0, 1) if sampling.stop else (1, 2))]
    return [sampling, *(dataclasses.replace(sampling, stop=(), seed=seed) for seed in seeds)]
