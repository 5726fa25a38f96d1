"""Decides what is sent: each request once, so many at a time, and none beyond the budget."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from jaxplan.core.errors import JaxplanError
from jaxplan.inference.remote.config import ServerConfig
from jaxplan.inference.remote.connection import PerLoop
from jaxplan.inference.remote.replies import Reply, ReplyCache, request_hash

Send = Callable[[], Awaitable[Reply]]


@dataclasses.dataclass
class _Traffic:
    """The requests in flight, by hash. Callers wait for the `wanted`, and some are `sent`."""

    slots: asyncio.Semaphore
    wanted: dict[str, asyncio.Task[Reply]] = dataclasses.field(default_factory=dict)
    sent: set[str] = dataclasses.field(default_factory=set)


class Dispatcher:
    def __init__(self, config: ServerConfig, section: str) -> None:
        self.cache = ReplyCache()
        self._section, self._budget = section, config.budget
        self._traffic = PerLoop(lambda: _Traffic(asyncio.Semaphore(config.concurrency)))

    async def sent(self, request: dict[str, Any], send: Send) -> Reply:
        """Sends a request and returns its reply. Equal requests in flight share one."""
        digest, wanted = request_hash(request), self._traffic.get().wanted
        if digest not in wanted:
            wanted[digest] = asyncio.create_task(self._send_and_store(digest, send))
            # If every caller is gone, asyncio would print an error that nobody looked at.
            wanted[digest].add_done_callback(lambda task: task.cancelled() or task.exception())
        return (await asyncio.shield(wanted[digest])).count_usage()

    async def finish_sent(self) -> None:
        """Waits for the replies that are paid for, which an error that ends the loop would lose."""
        if (traffic := self._traffic.get()).sent:
            await asyncio.wait([traffic.wanted[digest] for digest in traffic.sent])

    async def _send_and_store(self, digest: str, send: Send) -> Reply:
        traffic = self._traffic.get()
        try:
            async with traffic.slots:
                await self._stop_at_the_budget()
                traffic.sent.add(digest)
                reply = await send()
                await self.cache.write(digest, reply)
                return reply
        finally:
            traffic.sent.discard(digest)
            del traffic.wanted[digest]

    async def _stop_at_the_budget(self) -> None:
        if self._budget is None or self.cache.tokens_spent() < self._budget:
            return
        await self.finish_sent()
        raise JaxplanError(
            f"The budget of {self._budget:,} tokens is used up: {self.cache.tokens_spent():,} are "
            f"spent. Raise {self._section}.budget and repeat the command."
        )
