"""A chat server that gives set answers, and ways to ask it."""

import asyncio
import contextlib
import types

import pytest

from jaxplan.core import usage
from jaxplan.core.protocols import Sampling
from jaxplan.inference.endpoint import Endpoint
from jaxplan.inference.remote.config import EndpointConfig
from tests.helpers import chat, local_server

KEY = "sk-0123456789abcdefghij"
SOON = {"Retry-After": "0.01"}


@pytest.fixture(autouse=True)
def key(monkeypatch, tmp_path):
    # Each client would otherwise load all the system's certificates, for plain HTTP.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def says(text, finish="stop", *, read=7, written=1, **more):
    """`text` may also be a whole message."""
    message = text if isinstance(text, dict) else {"content": text}
    choice = {"message": message, "finish_reason": finish, **more}
    return 200, {
        "choices": [choice],
        "usage": {"prompt_tokens": read, "completion_tokens": written},
    }


def fails(status, message="No."):
    return status, {"error": {"message": message}}


@contextlib.contextmanager
def serving(*answers, listed=("m",), owner="us", tokenize=None, headers=SOON):
    """Gives `answers` in turn, and the last from then on. A function gets the request."""
    server = types.SimpleNamespace(requests=[], heard=[])

    def respond(path, body):
        if path == "/v1/models" and listed is not None:
            return 200, {"data": [{"id": name, "owned_by": owner} for name in listed]}
        if path == "/tokenize" and tokenize:
            return 200, {"tokens": tokenize(body["prompt"])}
        if path not in ("/v1/chat/completions", "/v1/completions"):
            return fails(404)
        server.requests.append(body)
        answer = answers[min(len(server.requests), len(answers)) - 1]
        return answer(body) if callable(answer) else answer

    with local_server(respond, headers, server.heard) as url:
        server.url = f"{url}/v1"
        yield server


def endpoint_at(url, model=None, section="endpoint", **keys):
    return Endpoint(EndpointConfig(url=url, model=model, **keys), section)


def generated(endpoint, *contents, **sampling):
    with usage.counting() as counts:
        reply = asyncio.run(endpoint.generate(chat(*contents or "a"), Sampling(**sampling)))
    return reply, counts


def together(endpoint, prompts):
    async def ask_all():
        return await asyncio.gather(*(endpoint.generate(chat(p), Sampling()) for p in prompts))

    return asyncio.run(ask_all())


def keeping(folder, url, **options):
    endpoint = endpoint_at(url, **options)
    endpoint.keep_replies(folder)
    return endpoint
