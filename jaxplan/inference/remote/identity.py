"""Tracks which model a server is serving, so that a run never mixes two."""

from collections.abc import Callable, Mapping

from jaxplan.inference.remote.catalogue import Catalogue, listed_models, read_catalogue
from jaxplan.inference.remote.connection import Connection, SetupError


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

    async def read_catalogue(self, model: str | None) -> Catalogue:
        catalogue = await read_catalogue(self._connection, model)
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
            now = listed_models(await self._connection.request("models"), before.model)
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
