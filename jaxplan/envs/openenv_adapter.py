"""Any environment that an OpenEnv server holds, through OpenEnv's own client. A task is a seed."""

import contextlib
import json
import re
import urllib.request
from typing import Any

import jsonschema

from jaxplan.core import replies
from jaxplan.core.errors import InputError
from jaxplan.core.extras import import_extra
from jaxplan.core.records import Outcome
from jaxplan.core.tools import as_json, as_text
from jaxplan.envs.seeded import INSTRUCTION, SeededEnvironment

_ADDRESS = re.compile(r"(https?://[^#\s]+?)/*(?:#sessions=([1-9]\d*))?")
_SECONDS_TO_ANSWER = 30


class _Adapter(SeededEnvironment):
    """An action is the value of its schema's one field, or else a JSON object of its fields."""

    url: str
    schema: dict[str, Any]
    about: str
    _client: Any = None

    def start(self, seed: int) -> str:
        self.close()
        clients = import_extra("openenv.core.generic_client", "openenv")
        self._client, self._reward = clients.GenericEnvClient(base_url=self.url).sync(), 0.0
        self._last = Outcome(_shown(self._client.reset(seed=seed).observation))
        return self._last.observation

    def step(self, action: str) -> Outcome:
        if self._last.done:
            return self._last
        payload = self._payload(action)
        for error in jsonschema.Draft202012Validator(self.schema).iter_errors(payload):
            return Outcome(f"That is no action: {error.message}.", self._reward, valid=False)
        try:
            result = self._client.step(payload)
        except RuntimeError as error:
            if "VALIDATION_ERROR" not in str(error):
                raise
            return Outcome("That is no action.", self._reward, valid=False)
        self._reward += float(result.reward or 0)
        said = {**(result.observation.get("metadata") or {}), **result.observation}
        success = said.get("success", result.done and self._reward > 0)
        self._last = Outcome(
            _shown(result.observation), self._reward, bool(result.done), bool(success)
        )
        return self._last

    def instruction(self) -> str:
        fields = self._fields()
        form = "the value of this field" if len(fields) == 1 else "a JSON object of these fields"
        return f"{self.about}\n{INSTRUCTION} An action is {form}: {as_json(fields)}".strip()

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _fields(self) -> dict[str, Any]:
        return {k: v for k, v in self.schema.get("properties", {}).items() if k != "metadata"}

    def _payload(self, action: str) -> Any:
        fields, given = self._fields(), replies.json_object(action)
        if len(fields) != 1 or (given is not None and given.keys() == fields.keys()):
            return action if given is None else given
        ((name, field),) = fields.items()
        if field.get("type") != "string":
            with contextlib.suppress(ValueError, RecursionError):
                return {name: json.loads(action)}
        return {name: action}


def adapted(address: str) -> type[SeededEnvironment]:
    """`address` is a server's URL, and may end in `#sessions=N` if the server takes several."""
    if not (found := _ADDRESS.fullmatch(address)):
        raise InputError(
            f"Write openenv:{address} as openenv:http://HOST:PORT, or add #sessions=N."
        )
    import_extra("openenv.core.generic_client", "openenv")
    url, sessions = found[1], int(found[2] or 1)
    schema, about = _fetched(url, "schema", "action"), _fetched(url, "metadata", "description")
    own = {"name": f"openenv:{url}", "url": url, "schema": schema, "about": about}
    return type("Adapter", (_Adapter,), own | {"worker_limit": sessions})


def _fetched(url: str, route: str, key: str) -> Any:
    try:
        with urllib.request.urlopen(f"{url}/{route}", timeout=_SECONDS_TO_ANSWER) as reply:
            return json.load(reply)[key]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{url}/{route} doesn't answer as an OpenEnv server does: {error}. Start the server, "
            "and check its URL."
        ) from None


def _shown(observation: dict[str, Any]) -> str:
    """Its metadata is for the harness, and may give the answer away."""
    own = {k: v for k, v in observation.items() if k != "metadata" and v not in (None, "", [], {})}
    if len(own) == 1 and isinstance(text := next(iter(own.values())), str):
        return text
    return "\n".join(f"{key}: {as_text(value)}" for key, value in own.items())
