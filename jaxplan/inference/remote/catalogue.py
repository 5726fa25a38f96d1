"""What a server says of itself at /models. Some say nothing, and some leave models out."""

import dataclasses
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.inference.remote.connection import (
    Connection,
    Json,
    RefusedError,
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


async def read_catalogue(connection: Connection, model: str | None) -> Catalogue:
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
    return listed_models(listing, model or entries[0]["id"])


def listed_models(listing: Any, model: str) -> Catalogue:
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
