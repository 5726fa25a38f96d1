"""The ASGI app: its routes, its key, and the bound on its queue."""

import asyncio
import dataclasses
import ipaddress
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, StreamingResponse
from starlette.responses import Response as HttpResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from jaxplan.core.errors import ContextOverflowError, InputError
from jaxplan.core.progress import logger
from jaxplan.core.records import Message
from jaxplan.core.responses import Request, Response
from jaxplan.core.rows import Row
from jaxplan.inference.serving import wire
from jaxplan.inference.serving.config import ServeConfig
from jaxplan.inference.serving.wire import ApiError

Respond = Callable[[Request], Awaitable[Response]]
# The turn so far, and at last the response or its error.
Events = asyncio.Queue[Message | Response | ApiError]

_CLIENT_LEFT = 499


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Api:
    """Serves one model as `name`. Without a `key`, it answers only to a loopback address."""

    def __init__(self, respond: Respond, name: str, config: ServeConfig, key: str | None) -> None:
        self._respond, self._name, self._config, self._key = respond, name, config, key
        self._running: set[asyncio.Task[None]] = set()
        self._card = {
            "id": name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "jaxplan",
        }

    def app(self) -> Starlette:
        routes = [
            Route("/health", self._health),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._model),
            Route("/v1/chat/completions", self._complete, methods=["POST"]),
        ]
        kinds = (ApiError, HTTPException, ClientDisconnect, Exception)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(kinds, _refusal))

    async def _health(self, http: HttpRequest) -> HttpResponse:
        return JSONResponse({"status": "ok", "requests": len(self._running)})

    async def _models(self, http: HttpRequest) -> HttpResponse:
        self._admit(http)
        return JSONResponse({"object": "list", "data": [self._card]})

    async def _model(self, http: HttpRequest) -> HttpResponse:
        self._admit(http)
        if http.path_params["name"] != self._name:
            raise ApiError(404, f"The only model is {self._name}.", "model_not_found", "model")
        return JSONResponse(self._card)

    async def _complete(self, http: HttpRequest) -> HttpResponse:
        self._admit(http)
        asked = wire.parse(await self._body(http))
        request, answer = asked.request(self._config.max_tokens), wire.Answer(asked, self._name)
        work, events = self._start(request, streams=asked.stream)
        # The status waits for the first event, so that a prompt that is too long gets a 400.
        leaving, arriving = asyncio.ensure_future(http.receive()), asyncio.create_task(events.get())
        await asyncio.wait([leaving, arriving], return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if arriving.cancel():
            work.cancel()
            raise ClientDisconnect
        if isinstance(first := arriving.result(), ApiError):
            raise first
        if isinstance(first, Response) and not asked.stream:
            return JSONResponse(answer.whole(first))
        return _Stream(_chunks(answer, first, events), work)

    def _start(self, request: Request, *, streams: bool) -> tuple[asyncio.Task[None], Events]:
        if len(self._running) >= self._config.max_requests:
            problem = f"The server has {len(self._running)} requests already. Try again soon."
            raise ApiError(429, problem, "rate_limit_exceeded")
        events: Events = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def on_text(so_far: Message) -> None:
            loop.call_soon_threadsafe(events.put_nowait, so_far)

        async def work() -> None:
            try:
                own = dataclasses.replace(request, on_text=on_text if streams else None)
                events.put_nowait(await self._respond(own))
            except Exception as error:
                events.put_nowait(_as_api_error(error))

        self._running.add(task := asyncio.create_task(work()))
        task.add_done_callback(self._running.discard)
        return task, events

    def _admit(self, http: HttpRequest) -> None:
        if self._key:
            scheme, _, given = http.headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode("latin-1"), self._key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")
        # A web page can point a name of its own at this machine, and then read the handbook.
        elif not is_loopback(http.url.hostname or ""):
            problem = "With no key, this server answers only to localhost. Start it with a key."
            raise ApiError(403, problem, "invalid_host")

    async def _body(self, http: HttpRequest) -> bytes:
        body, size = bytearray(), 0
        async for piece in http.stream():  # All is read, or the client would not get the error.
            if (size := size + len(piece)) <= self._config.max_bytes:
                body += piece
        if size > len(body):
            problem = (
                f"The body has {size:,} bytes, and serve.max_bytes is {self._config.max_bytes:,}."
            )
            raise ApiError(413, problem, "request_too_large")
        return bytes(body)


class _Stream(StreamingResponse):
    """Server-sent events. Their `work` is given up once the client has left."""

    def __init__(self, chunks: AsyncIterator[Row], work: asyncio.Task[None]) -> None:
        async def lines() -> AsyncIterator[str]:
            async for chunk in chunks:
                yield f"data: {json.dumps(chunk)}\n\n"
            yield "data: [DONE]\n\n"

        super().__init__(
            lines(), media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
        )
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._work.cancel()


async def _chunks(
    answer: wire.Answer, event: Message | Response | ApiError, events: Events
) -> AsyncIterator[Row]:
    yield answer.opening()
    while isinstance(event, Message):
        for chunk in answer.chunks(event):
            yield chunk
        event = await events.get()
    for chunk in [event.body] if isinstance(event, ApiError) else answer.last_chunks(event):
        yield chunk


async def _refusal(http: HttpRequest, error: Exception) -> HttpResponse:
    if isinstance(error, ClientDisconnect):
        return HttpResponse(status_code=_CLIENT_LEFT)
    refused = _as_api_error(error)
    headers = {"Retry-After": "1"} if refused.status == 429 else {}
    return HttpResponse(json.dumps(refused.body), refused.status, headers, "application/json")


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case ContextOverflowError():
            return ApiError(400, f"{error} Shorten it.", "context_length_exceeded", "messages")
        case InputError():
            return ApiError(400, str(error), "invalid_value", "messages")
        case HTTPException():
            advice = "There are POST /v1/chat/completions, GET /v1/models and GET /health."
            return ApiError(error.status_code, f"{error.detail}. {advice}", "unknown_url")
    logger.error("A request failed.", exc_info=error)
    return ApiError(500, "The server failed, and its log says why.", "internal_error")
