"""A client for StableToolBench's virtual API server."""

import http.client
import json
import os
import urllib.error
import urllib.request
from typing import Any

import tenacity

from jaxplan.core.errors import InputError, ServiceError, ToolError
from jaxplan.core.tools import as_text
from jaxplan.envs.tools.apis import Api
from jaxplan.envs.tools.toolbox import ToolsConfig

_PAUSES = (0.5, 2.0, 5.0)
_FAILURES = (OSError, http.client.HTTPException)
_MOST_BYTES = 1 << 24


class VirtualServer:
    """Calls APIs at the URL in `tools.server`. The key is kept out of all replies."""

    def __init__(self, config: ToolsConfig) -> None:
        if not (url := config.server or "").startswith(("http://", "https://")):
            raise InputError(f"tools.server must be a URL that ends in /virtual, not {url!r}.")
        self._url, self._timeout = url, config.timeout
        self._key = os.environ.get(config.key_variable, "")

    def check(self) -> None:
        """Checks that the server answers, with an input that makes it call no API and no LLM."""
        try:
            self._send(Api("Tools", "jaxplan", "check"), "not JSON")
        except (ToolError, TimeoutError) as error:
            raise self._unusable(error) from None

    def call(self, api: Api, arguments: dict[str, Any]) -> str:
        error, response = self._send(api, json.dumps(arguments))
        if error:
            raise ToolError(self._text(error))
        return self._text(response)

    def _send(self, api: Api, tool_input: str) -> tuple[Any, Any]:
        """The reply's error and its response."""
        body = {"category": api.category, "tool_name": api.tool, "api_name": api.api}
        body |= {"tool_input": tool_input, "strip": "", "toolbench_key": self._key}
        content = self._post(json.dumps(body).encode())
        if len(content) > _MOST_BYTES:
            raise ToolError(f"The API's reply is larger than {_MOST_BYTES:,} bytes.")
        try:
            reply = json.loads(content)
            reply = json.loads(reply) if isinstance(reply, str) else reply
            return reply.get("error"), reply["response"]
        except (ValueError, KeyError, AttributeError, RecursionError):
            raise ToolError('The API\'s reply is not JSON with a "response".') from None

    def _post(self, body: bytes) -> bytes:
        request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})

        @tenacity.retry(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
            stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
            reraise=True,
        )
        def post() -> bytes:
            with urllib.request.urlopen(request, timeout=self._timeout) as response:
                return response.read(_MOST_BYTES + 1)

        try:
            return post()
        except TimeoutError:
            raise
        except _FAILURES as error:
            if getattr(error, "code", None) == 500:  # Its answer for an API that it can't imitate.
                raise ToolError("The API failed.") from None
            raise self._unusable(error) from None

    def _text(self, value: Any) -> str:
        text = as_text(value)
        return text.replace(self._key, "[key]") if self._key else text

    def _unusable(self, error: Exception) -> ServiceError:
        return ServiceError(
            f"The API server {self._url} doesn't answer calls: {self._text(str(error))}. Start it, "
            "or mend tools.server, and repeat the command."
        )


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code == 429 or error.code > 500
    return isinstance(error, _FAILURES) and not isinstance(error, TimeoutError)
