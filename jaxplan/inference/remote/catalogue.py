"""Tracks which model a server is serving, so that a run never mixes two.

It goes by the replies, and by the list at /models. Some servers have none, or leave models out.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.inference.remote.connection import (
    Connection,
    Json,
    RefusedError,
    SetupError,
    UnavailableError,
    UnreachableError,
)


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """A server's list of models. `model` is ours, and `owner` names a self-hosted program.

    `weights` is what the list says of it beyond its name. `is_alone` says that no other is listed.
    """

    model: str
    names: tuple[str, ...] = ()
    owner: str = ""
    weights: str = ""
    is_alone: bool = False


class ServedModel:
    """Holds what a server has said of its model, and raises if it later says otherwise.

    The keys of `facts` start with the config's section, as in `teacher_model`. They end in `model`
    for the name that is asked for, `weights` for what /models says beyond the name, and `snapshot`
    for the name in replies, which tells the versions behind an alias apart.
    """

    def __init__(self, connection: Connection) -> None:
        self.facts: dict[str, str] = {}
        self._connection, self._prefix = connection, f"{connection.section}_"
        self._catalogue: Catalogue | None = None
        self._on_new_fact: Callable[[], None] = lambda: None

    def hold_to(self, stored: Mapping[str, str], on_new_fact: Callable[[], None]) -> None:
        """Takes on the facts that an earlier command stored, for a server that was not up yet."""
        self.facts |= {key: value for key, value in stored.items() if key.startswith(self._prefix)}
        self._on_new_fact = on_new_fact

    async def read_catalogue(self) -> Catalogue:
        catalogue = await _read_catalogue(self._connection)
        self.witness(model=catalogue.model, weights=catalogue.weights)
        self._catalogue = catalogue
        return catalogue

    async def confirm(self, snapshot: str = "") -> None:
        """Checks, before a reply is used, that the same model gave it."""
        self.witness(snapshot=snapshot)
        if not (before := self._catalogue) or before.model not in before.names:
            return
        # A self-hosted server may be restarted with other weights, and reply under the same name.
        if before.is_alone or before.weights or not snapshot:
            now = _listed_models(await self._connection.request("models"), before.model)
            is_gone = now.names and now.model not in now.names
            self.witness(model=", ".join(now.names[:12]) if is_gone else "", weights=now.weights)

    def could_have_said(self, snapshot: str) -> bool:
        """Whether a stored reply under that name may be this model's."""
        return snapshot in ("", self.facts.get(f"{self._prefix}snapshot", snapshot))

    def witness(self, **facts: str) -> None:
        """Takes note of the facts that are not empty."""
        for key, value in ((self._prefix + name, value) for name, value in facts.items() if value):
            if key not in self.facts:
                self.facts[key] = value
                self._on_new_fact()
            elif self.facts[key] != value:
                raise SetupError(
                    f"{self._connection.url} has changed to another model.\n"
                    f"  {key}: was {self.facts[key]!r}, now {value!r}\n"
                    "Serve the first again and repeat the command, or give a new --workdir."
                )


async def _read_catalogue(connection: Connection) -> Catalogue:
    model = connection.config.model
    try:
        listing = await _listing(connection)
    except UnreachableError:
        raise
    except (RefusedError, UnavailableError) as error:
        # With a name, the first request decides: a key may be good for chat and not for lists.
        if not model and not (isinstance(error, RefusedError) and error.status in (404, 405)):
            raise
        listing = []
    entries = _entries(listing)
    if not model and len(entries) != 1:
        some = connection.quote(", ".join(entry["id"] for entry in entries[:12]))
        hint = f", such as {some}" if some else ". Check that the URL ends in /v1"
        raise InputError(
            f"{connection.url} lists {len(entries)} models{hint}. Name one in "
            f"{connection.section}.model."
        )
    return _listed_models(listing, model or entries[0]["id"])


def _listed_models(listing: Any, model: str) -> Catalogue:
    entries = _entries(listing)
    by_name = {name: row for row in entries for name in (row["id"], *(row.get("aliases") or ()))}
    owners = {str(entry.get("owned_by")) for entry in entries}
    owner = owners.pop() if len(owners) == 1 else ""
    weights = _weights(by_name.get(model))
    return Catalogue(model, tuple(by_name), owner, weights, is_alone=len(entries) == 1)


def _entries(listing: Any) -> list[Json]:
    rows = listing.get("data") if isinstance(listing, dict) else listing
    return [
        row
        for row in (rows if isinstance(rows, list) else [])
        if isinstance(row, dict) and isinstance(row.get("id"), str)
    ]


def _weights(entry: Json | None) -> str:
    match entry:
        case {"meta": {"n_params": int(parameters), "size": int(size)}}:  # llama.cpp
            return f"{parameters} parameters in {size} bytes"
        case {"root": str(source), "id": name} if source != name:  # vLLM
            return source
    return ""


async def _listing(connection: Connection) -> Any:
    """Asks for the list of models. A wrong address fails at once, and a busy server is awaited."""
    try:
        return await connection.request("models", retry=False)
    except UnreachableError:
        raise
    except UnavailableError:
        return await connection.request("models")
