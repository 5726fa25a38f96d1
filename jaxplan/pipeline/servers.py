"""The models behind servers: `--endpoint`, the teacher and the world model."""

from typing import TYPE_CHECKING

from jaxplan.core import files, hosts
from jaxplan.core.waiting import wait_for
from jaxplan.inference.remote.config import ServerConfig
from jaxplan.pipeline.sections import WorldConfig
from jaxplan.pipeline.workdir import Workdir

if TYPE_CHECKING:
    from jaxplan.inference.endpoint import Endpoint
    from jaxplan.inference.world_service import ImageService, VideoService

    WorldClient = Endpoint | ImageService | VideoService


class Servers:
    """Holds a run's clients. Each is None if there is no URL for it."""

    def __init__(self, endpoint: ServerConfig, teacher: ServerConfig, world: WorldConfig) -> None:
        self.endpoint, self.teacher = client(endpoint, "endpoint"), client(teacher, "teacher")
        self.world = world_client(world)
        self._clients = [each for each in (self.endpoint, self.teacher, self.world) if each]

    def check(self, workdir: Workdir) -> None:
        """A bad key or name fails before there is a workdir. A finished one needs no server."""
        for each in self._clients:
            from jaxplan.inference.remote.connection import ServerError  # Loaded with the client.

            try:
                wait_for(each.check())
            except ServerError:  # Any stage that needs the server will raise this again.
                if not workdir.exists():
                    raise

    def fingerprints(self) -> dict[str, str]:
        """What the servers have said of their models, for the `data` in `config.json`."""
        return {key: fact for each in self._clients for key, fact in each.served.facts.items()}

    def attach(self, workdir: Workdir) -> None:
        """From here on, replies are stored there, and one from another model stops the run."""
        is_lead = hosts.current().index == 0

        def record() -> None:
            if is_lead:
                stored = workdir.description()
                stored["data"] |= self.fingerprints()
                with hosts.alone():
                    files.write_json(workdir.config_file, stored)

        for each in self._clients:
            each.served.hold_to(workdir.description()["data"], on_new_fact=record)
        for name, server in (("endpoint", self.endpoint), ("teacher", self.teacher)):
            if server:
                server.keep_replies(workdir.path / "replies" / name)


def world_client(world: WorldConfig) -> "WorldClient | None":
    """The client for the config's `world` section, if that names a server."""
    if not world.url or world.kind == "clone":
        return None
    from jaxplan.inference import endpoint, world_service  # The client takes a second to import.

    if world.kind == "learned":
        return endpoint.Endpoint(world, "world")
    service = world_service.ImageService if world.kind == "image" else world_service.VideoService
    return service(world, "world")


def client(server: ServerConfig, section: str) -> "Endpoint | None":
    if not server.url:
        return None
    from jaxplan.inference.endpoint import Endpoint  # The client takes a second to import.

    return Endpoint(server, section)
