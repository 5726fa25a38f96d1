"""llama.cpp's server, with a slot for each episode and its prompt cache."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

from benchmarks.peers import job as given
from benchmarks.peers.job import Job, Result
from benchmarks.peers.sides.play import play
from jaxplan.core.records import History

SLOT_TOKENS = 1536
# Slower were: no flash attention, other types of cache, a unified cache, larger micro-batches, and
# drafts from n-grams.
FLAGS = ["--flash-attn", "on", "--cache-ram", "0"]


def evaluate(job: Job) -> Result:
    slots: dict[int, int] = {}
    count = len(job.rows())
    with _server(job, count) as (url, pid), concurrent.futures.ThreadPoolExecutor(count) as pool:

        async def reply(history: History) -> str:
            request = {
                "messages": [message.to_json() for message in history],
                "id_slot": slots.setdefault(id(asyncio.current_task()), len(slots)),
                "max_tokens": given.NEW_TOKENS,
                "ignore_eos": True,
                "cache_prompt": True,
                "temperature": 0,
                "samplers": ["top_k"],
                "top_k": 1,
            }
            answer = await asyncio.wrap_future(
                pool.submit(_ask, f"{url}/v1/chat/completions", request)
            )
            if answer["usage"]["completion_tokens"] != given.NEW_TOKENS:
                raise RuntimeError(f"The server cut a reply short: {answer}")
            return answer["choices"][0]["message"]["content"]

        weights = "bfloat16" if job.dtype == "bfloat16" else "float16"
        settings = f"a native build, {weights} weights, {count} slots, {' '.join(FLAGS)}"
        result = given.timed(settings, lambda: play(job, "alfworld", reply))
        return dataclasses.replace(result, peak_bytes=result.peak_bytes + given.peak_bytes(pid))


@contextlib.contextmanager
def _server(job: Job, slots: int) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [
        f"{job.tools}/llama.cpp/bin/llama-server",
        "--model",
        f"{job.tools}/{job.dtype}.gguf",
    ]
    command += ["--port", str(port), "--threads", str(len(os.sched_getaffinity(0))), *FLAGS]
    command += ["--parallel", str(slots), "--ctx-size", str(slots * SLOT_TOKENS)]
    with subprocess.Popen(command) as server:
        try:
            while not _is_ready(url):
                if server.poll() is not None:
                    raise RuntimeError("llama-server stopped before it was ready.")
                time.sleep(0.05)
            yield url, server.pid
        finally:
            server.terminate()


def _is_ready(url: str) -> bool:
    try:
        return _ask(f"{url}/health")["status"] == "ok"
    except OSError:
        return False


def _ask(url: str, body: dict[str, Any] | None = None) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, json.dumps(body).encode() if body else None) as response:
        return json.load(response)
