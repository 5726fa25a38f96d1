"""The server's throughput beside the bare engine's, and whether a crowd changes any reply.

python -m benchmarks.serving HuggingFaceTB/SmolLM2-135M-Instruct

The engine is driven as `jaxplan eval` drives it. The clients share this machine with the server.
"""

import argparse
import asyncio
import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import openai

import jaxplan

CLIENTS, MAX_TOKENS, ALONE = 64, 48, 8
# From a question to its reply and the count of the tokens that were written.
Ask = Callable[[str], Awaitable[tuple[str, int]]]


@contextlib.contextmanager
def served(model: str, *options: str) -> Iterator[str]:
    """Runs `jaxplan serve` in a process of its own, and yields its URL."""
    command = [sys.executable, "-m", "jaxplan", "serve", model, "--port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (server.stdout and (url := re.search(r"http\S+", server.stdout.readline()))):
                sys.exit("The server did not start.")
            yield url[0]
        finally:
            server.terminate()


def questions(first: int) -> list[str]:
    return [f"Ticket {n}: write a long story about a ship." for n in range(first, first + CLIENTS)]


async def timed(ask: Ask) -> tuple[list[str], float]:
    """The replies to a crowd, and their tokens a second. An earlier crowd compiles."""
    await asyncio.gather(*map(ask, questions(100)))
    started = time.monotonic()
    replies: Sequence[tuple[str, int]] = await asyncio.gather(*map(ask, questions(200)))
    seconds = time.monotonic() - started
    return [text.strip() for text, _ in replies], sum(count for _, count in replies) / seconds


async def through(url: str) -> tuple[list[str], float, list[str]]:
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:

        async def ask(question: str) -> tuple[str, int]:
            chat: Any = [{"role": "user", "content": question}]
            reply: Any = await client.chat.completions.create(
                model="", messages=chat, max_tokens=MAX_TOKENS
            )
            return reply.choices[0].message.content, reply.usage.completion_tokens

        return *await timed(ask), [(await ask(each))[0] for each in questions(200)[:ALONE]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = parser.parse_args().model
    with served(model, "--config.model.dtype=float32") as url:
        crowd, rate, alone = asyncio.run(through(url))
    engine = jaxplan.Engine(jaxplan.load_model(model, dtype="float32"), slots=CLIENTS)

    async def ask(question: str) -> tuple[str, int]:
        sampling = jaxplan.Sampling(max_tokens=MAX_TOKENS)
        reply = await engine.generate([jaxplan.Message("user", question)], sampling)
        return reply.text, len(reply.tokens)

    direct, direct_rate = asyncio.run(timed(ask))
    print(f"server {rate:.0f} tokens/s, engine {direct_rate:.0f}: {rate / direct_rate:.0%}")
    print(f"{sum(map(str.__eq__, crowd, direct))} of {CLIENTS} replies are the engine's")
    print(f"{sum(map(str.__eq__, crowd, alone))} of {ALONE} are the same when asked alone")


if __name__ == "__main__":
    main()
