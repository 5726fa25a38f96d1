"""What a server says of itself at /models. Some say nothing, and some leave models out."""

import dataclasses
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.generate.remote.connection import (
    Connection,
    RefusedError,
    UnavailableError,
    UnreachableError,
)


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """`model` is the one to ask for. `owner` names the program, if it is a self-hosted server."""

    model: str
    names: tuple[str, ...] = ()
    owner: str = ""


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
    rows = listing.get("data") if isinstance(listing, dict) else listing
    entries = [
        row
        for row in (rows if isinstance(rows, list) else [])
        if isinstance(row, dict) and isinstance(row.get("id"), str)
    ]
    if not model and len(entries) != 1:
        some = ", ".join(entry["id"] for entry in entries[:12])
        hint = f", such as {some}" if some else ". Check that the URL ends in /v1"
        raise InputError(
            f"{connection.url} lists {len(entries)} models{hint}. Name one in "
            f"{connection.section}.model."
        )
    owners = {str(entry.get("owned_by")) for entry in entries}
    return Catalogue(
        model or entries[0]["id"],
        tuple(name for entry in entries for name in (entry["id"], *(entry.get("aliases") or ()))),
        owners.pop() if len(owners) == 1 else "",
    )


async def _listing(connection: Connection) -> Any:
    """This is the first request. A wrong address fails at once, and a busy server is waited for."""
    try:
        return await connection.request("models", retry=False)
    except UnreachableError:
        raise
    except UnavailableError:
        return await connection.request("models")
