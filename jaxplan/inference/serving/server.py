"""Runs the app on uvicorn. The engine has a thread of its own, so no burst holds up a client."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator

import uvicorn

from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation, Message
from jaxplan.core.responses import Request, Responding, Response
from jaxplan.core.waiting import wait_for
from jaxplan.inference.serving.app import Api, is_loopback
from jaxplan.inference.serving.config import ServeConfig

KEY_VARIABLE = "JAXPLAN_API_KEY"

_BACKLOG, _WARM_UP_REQUESTS = 2048, 12


class Server:
    """Takes its address at once, so that a wrong one is refused before a model is loaded."""

    def __init__(self, host: str, port: int) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip() or None
        if not (self._key or is_loopback(host)):
            raise InputError(
                f"Other machines can reach {host}, so the server needs a key. Put one in the "
                f"variable {KEY_VARIABLE}, and give it to the clients."
            )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except (OSError, OverflowError) as error:
            raise InputError(f"Can't listen on {host}: {error}. Change --host or --port.") from None
        address = f"[{host}]" if ":" in host else host
        self.url = f"http://{address}:{self._socket.getsockname()[1]}/v1"

    @contextlib.contextmanager
    def ready(
        self, responder: Responding, name: str, config: ServeConfig
    ) -> Iterator[uvicorn.Server]:
        """Compiles the engine, and yields a server to `run`."""
        wait_for(_warm_up(responder))
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="engine", daemon=True)

        async def respond(request: Request) -> Response:
            work = asyncio.run_coroutine_threadsafe(responder.respond(request), loop)
            return await asyncio.wrap_future(work)

        app = Api(respond, name, config, self._key).app()
        thread.start()
        try:
            yield uvicorn.Server(
                uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")
            )
        finally:
            asyncio.run_coroutine_threadsafe(_give_up_all(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def run(self, server: uvicorn.Server) -> None:
        """Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises it again at its end.
                signal.signal(number, server.handle_exit)
        server.run([self._socket])

    def close(self) -> None:
        self._socket.close()


async def _warm_up(responder: Responding) -> None:
    """Few requests and many take programs of their own."""
    request = Request(Conversation((Message("user", "Hello."),)), Sampling(max_tokens=8))
    for count in (1, _WARM_UP_REQUESTS):
        await asyncio.gather(*(responder.respond(request) for _ in range(count)))


async def _give_up_all() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
