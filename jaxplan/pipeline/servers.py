"""The models behind servers: `--endpoint`, the teacher and the world model."""

from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxplan.core import files, hosts
from jaxplan.core.waiting import wait_for
from jaxplan.pipeline.workdir import Workdir

if TYPE_CHECKING:
    from jaxplan.inference.endpoint import Endpoint
    from jaxplan.inference.world_service import ImageService, VideoService

    WorldClient = Endpoint | ImageService | VideoService


class Servers:
    """Holds a run's clients. Each is None if there is no URL for it."""

    def __init__(self, config: ConfigDict, endpoint: str | None = None) -> None:
        self.endpoint = _client(endpoint or config.endpoint.get("url"), config, "endpoint")
        self.teacher = _client(config.teacher.url, config, "teacher")
        self.world = world_client(config.world)
        self._clients = [each for each in (self.endpoint, self.teacher, self.world) if each]

    def check(self, workdir: Workdir) -> None:
        """A bad key or name fails before there is a workdir. A finished one needs no server."""
        for client in self._clients:
            from jaxplan.inference.remote.connection import ServerError  # Loaded with the client.

            try:
                wait_for(client.check())
            except ServerError:  # Any stage that needs the server will raise this again.
                if not workdir.exists():
                    raise

    def fingerprints(self) -> dict[str, str]:
        """What the servers have said of their models, for the `data` in `config.json`."""
        return {key: fact for each in self._clients for key, fact in each.served.facts.items()}

    def hold_to(self, workdir: Workdir) -> None:
        """From here on, a reply from another model than the workdir's stops the run."""
        is_lead = hosts.current().index == 0

        def record() -> None:
            if is_lead:
                stored = workdir.description()
                stored["data"] |= self.fingerprints()
                with hosts.alone():
                    files.write_json(workdir.config_file, stored)

        for client in self._clients:
            client.served.hold_to(workdir.description()["data"], on_new_fact=record)

    def keep_replies(self, workdir: Workdir) -> None:
        for name, client in (("endpoint", self.endpoint), ("teacher", self.teacher)):
            if client:
                client.keep_replies(workdir.path / "replies" / name)


def world_client(world: ConfigDict) -> "WorldClient | None":
    """The client for the config's `world` section, if that names a server."""
    if not world.url or world.kind == "clone":
        return None
    from jaxplan.inference import endpoint, world_service  # The client takes a second to import.

    server = {key: world[key] for key in ("model", "key_variable", "timeout", "retries")}
    if world.kind == "learned":
        server |= {"thinking_tokens": world.thinking_tokens, "has_concurrency": False}
        return endpoint.Endpoint(world.url, section="world", **server)
    kind = world_service.ImageService if world.kind == "image" else world_service.VideoService
    return kind(world.url, section="world", **server)


def _client(url: str | None, config: ConfigDict, section: str) -> "Endpoint | None":
    if not url:
        return None
    from jaxplan.inference.endpoint import Endpoint  # The client takes a second to import.

    settings = {key: value for key, value in config[section].items() if key != "url"}
    return Endpoint(url, section=section, **settings)
