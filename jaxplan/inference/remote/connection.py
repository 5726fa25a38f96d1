"""HTTP with a key, retries and a time limit. Each failure becomes an error free of the key."""

import asyncio
import json
import os
import re
import urllib.parse
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Generic, TypeVar

import openai

from jaxplan.core.errors import (
    ContextOverflowError,
    FilteredError,
    InputError,
    JaxplanError,
    ServiceError,
)
from jaxplan.core.terminal import printable
from jaxplan.core.tools import as_text
from jaxplan.inference.remote.config import ClientConfig, ServerConfig

Json = dict[str, Any]
Upload = tuple[str, bytes, str]  # A file's name, content and media type.

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is too long|reduce the length of the"
    r"|maximum (allowed (input )?|model |prompt )length|input token count",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content[ _]?(filter|policy|management)|usage polic|was flagged|moderation"
    r"|prohibited_content|inappropriate content|content exists risk",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(invalid|incorrect|valid) api.key|api.key (is )?(not |in)valid", re.I)
# Some servers show a key's ends, with stars between them.
_MASKED_KEY = re.compile(r"[\w-]*\*{3,}[\w-]*")
# A shorter key may be an ordinary word, or a part of one.
_SHORTEST_SECRET = 16
_LONGEST_RETRY_AFTER = 120  # The openai client gives up if it is told to wait for longer.
Value = TypeVar("Value")


class ServerError(JaxplanError):
    """A server did not answer a request. `words` are its own."""

    def __init__(self, message: str, status: int = 0, words: str = "") -> None:
        super().__init__(message)
        self.status, self.words = status, words


class RefusedError(ServerError, InputError):
    """The server turned a request down, and would do so again."""


class UnavailableError(ServerError):
    """The server is busy, broken or slow."""


class UnreachableError(UnavailableError):
    """No connection was made, or it broke."""


class SetupError(ServiceError, InputError):
    """Results would be wrong until the user changes the server or a key, so the run stops."""


class PerLoop(Generic[Value]):
    """Keeps a value for each event loop, since a lock or a socket works in only one."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._values: dict[asyncio.AbstractEventLoop, Value] = {}

    def get(self) -> Value:
        if (loop := asyncio.get_running_loop()) not in self._values:
            still_open = {old: value for old, value in self._values.items() if not old.is_closed()}
            self._values = still_open | {loop: self._make()}
        return self._values[loop]


class Connection:
    """An HTTP client for one server. Its errors name the keys of the config's `section`."""

    def __init__(self, config: ClientConfig, section: str) -> None:
        self.config, self.section = config, section
        self.url = _checked_url(config.url or "", section)
        self._key = _read_key(config.key_variable, section)
        self._has_concurrency = isinstance(config, ServerConfig)
        self._clients = PerLoop(self._client_until_the_loop_ends)

    async def request(self, path: str, body: Json | None = None, *, retry: bool = True) -> Any:
        """Posts `body`, or gets if there is none. Returns the JSON, or the text if it is not."""
        if body is None:
            return _parsed(await self.send("get", path, retry=retry))
        return _parsed(await self.send("post", path, retry=retry, body=body))

    async def post_form(self, path: str, fields: Json, files: Mapping[str, Upload]) -> Any:
        """Posts a multipart form. Returns the JSON, or the text if it is not."""
        form = {"Content-Type": "multipart/form-data"}
        return _parsed(await self.send("post", path, headers=form, body=fields, files=files))

    async def send(
        self, method: str, path: str, *, retry: bool = True, cast_to: type = str, **content: Any
    ) -> Any:
        """Makes one request with any `headers`, `body` and `files`. Returns text or bytes."""
        client, retries = await anext(self._clients.get()), self.config.retries if retry else 0
        call = getattr(client, method)
        options = {"max_retries": retries, "headers": content.pop("headers", {})}
        # The client's limit is on silence, so it never ends a reply that trickles.
        deadline = self.config.timeout * (retries + 1) + _LONGEST_RETRY_AFTER * retries
        try:
            async with asyncio.timeout(deadline):
                return await call(path, cast_to=cast_to, options=options, **content)
        except (openai.APITimeoutError, TimeoutError):
            fewer = f" or lower {self.section}.concurrency" * self._has_concurrency
            raise UnavailableError(
                f"{self.url} gave no reply in {self.config.timeout:g} s. Raise "
                f"{self.section}.timeout{fewer}, and repeat the command."
            ) from None
        except openai.APIConnectionError as error:
            raise UnreachableError(
                f"Can't reach {self.url} ({self.quote(str(error.__cause__ or '') or 'no reply')}). "
                "Check the URL and that the server runs, and repeat the command."
            ) from None
        except openai.APIStatusError as error:
            raise self._explained(error.status_code, _parsed(error.response.text)) from None

    def quote(self, content: Any) -> str:
        """What a server sent, fit for an error message."""
        text = self.without_key(as_text(content))
        if self._key:
            text = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", text)
        return printable(_MASKED_KEY.sub("[key]", " ".join(text.split())[:400]))

    def without_key(self, reply: str) -> str:
        return reply.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else reply

    def _explained(self, status: int, content: Any) -> JaxplanError:
        words = self.quote(_message(content))
        if status in (408, 409, 429) or status >= 500:
            is_crowded = status == 429 and self._has_concurrency
            fix = f"Lower {self.section}.concurrency" if is_crowded else "Check the server"
            return UnavailableError(
                f"{self.url} keeps failing with HTTP {status} ({words}). {fix} or raise "
                f"{self.section}.retries, and repeat the command.",
                status,
                words,
            )
        if status in (400, 403, 422, 451) and _FILTERED.search(as_text(content)):
            return FilteredError(f"{self.url} filtered a request ({words}).")
        if status in (401, 403) or _BAD_KEY.search(words):
            held = "holds a key that it refuses" if self._key else "is not set"
            return RefusedError(
                f"{self.url} needs a key, and ${self.config.key_variable} {held} ({words}). Set "
                f"that variable, or name another in {self.section}.key_variable.",
                401,
                words,
            )
        if status != 404 and _TOO_LONG.search(as_text(content)):
            return ContextOverflowError(words)
        fix = f" Check that the URL ends in /v1, and {self.section}.model." * (status in (404, 405))
        message = f"{self.url} refused a request with HTTP {status} ({words}).{fix}"
        return RefusedError(message, status, words)

    async def _client_until_the_loop_ends(self) -> AsyncIterator[openai.AsyncOpenAI]:
        """Yields one client again and again, and closes it when the loop closes its generators."""
        # With these given, the client takes no host and no other key from the environment.
        key = self._key or "none"
        headers: dict[str, Any] = {"Authorization": f"Bearer {key}"}
        if self.config.key_variable != "OPENAI_API_KEY":
            headers |= {"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit}
        client = openai.AsyncOpenAI(
            base_url=self.url, api_key=key, default_headers=headers, timeout=self.config.timeout
        )
        async with client:
            while True:
                yield client


def _checked_url(url: str, section: str) -> str:
    """Checks a server's URL. No message repeats it, in case a key is in it."""
    name = "--endpoint" if section == "endpoint" else f"{section}.url"
    if any(sign in url for sign in "@?#"):
        raise InputError(
            f"{name} can't have a user, a password or a query, because it is stored in the "
            f"workdir. Put the key in the environment variable that {section}.key_variable names."
        )
    try:
        parts = urllib.parse.urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", url):
        raise InputError(
            f"{name} must start with http:// or https:// and name a host, like "
            "http://localhost:8000/v1."
        )
    return url.rstrip("/")


def _read_key(variable: str, section: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        raise InputError(
            f"{section}.key_variable takes the name of an environment variable, in capitals, and "
            "not the key itself."
        )
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"${variable} has a space or a character that no key has. Set it again.")
    return key


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _message(content: Any) -> Any:
    match content:
        case {"error": inner} | {"message": inner} | [inner] if inner:
            return _message(inner)
    return content
