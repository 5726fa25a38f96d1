"""A LanguageModel behind an OpenAI-compatible server."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

import openai

from jaxplan.core.errors import ContextOverflowError, InputError, JaxplanError
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.records import History

_TOO_LONG = re.compile(r"context[ _](length|size|window)", re.IGNORECASE)


class Endpoint:
    """`url` ends in `/v1`. The key comes from `$OPENAI_API_KEY`.

    `model` may be left out if the server has only one.
    """

    def __init__(self, url: str, model: str | None = None) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError(f"The endpoint {url!r} must start with http:// or https://.")
        self._url, self._model = url, model
        self._clients: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = {}

    async def generate(self, messages: History, sampling: Sampling) -> Completion:
        chat: Any = [{"role": message.role, "content": message.content} for message in messages]
        continuing = {"continue_final_message": True, "add_generation_prompt": False}
        async with self._client() as client:
            response = await client.chat.completions.create(
                model=await self._model_name(client),
                messages=chat,
                max_completion_tokens=sampling.max_tokens,
                temperature=sampling.temperature,
                seed=sampling.seed,
                stop=list(sampling.stop) or openai.omit,
                extra_body=continuing if messages[-1].role == "assistant" else None,
            )
        choice = response.choices[0]
        text = choice.message.content or ""
        kept = sampling.until_stop(text)  # Some servers ignore `stop`.
        return Completion(
            kept, kept == text and choice.finish_reason in ("length", "content_filter")
        )

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        raise InputError(
            f"{self._url} can't score a given text through the chat API. Use a local model."
        )

    async def _model_name(self, client: openai.AsyncOpenAI) -> str:
        if self._model is None:
            names = [model.id for model in (await client.models.list()).data]
            if len(names) != 1:
                raise InputError(
                    f"{self._url} serves {len(names)} models. Name one in endpoint.model, "
                    "or for a teacher in teacher.model."
                )
            self._model = names[0]
        return self._model

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[openai.AsyncOpenAI]:
        """The client of this event loop, with its errors turned into ours."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            key = os.environ.get("OPENAI_API_KEY") or "none"
            self._clients = {loop: openai.AsyncOpenAI(base_url=self._url, api_key=key)}
        try:
            yield self._clients[loop]
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(f"{self._url} refused the key. Set OPENAI_API_KEY.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self._url} doesn't know the path or the model {self._model!r}. "
                "Check that the URL ends in /v1, and the model's name."
            ) from None
        except openai.APIError as error:
            if isinstance(error, openai.BadRequestError) and _TOO_LONG.search(error.message):
                raise ContextOverflowError(error.message) from None
            raise JaxplanError(f"The request to {self._url} failed: {error.message}") from None
