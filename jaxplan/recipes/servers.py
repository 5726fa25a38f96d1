"""The models behind servers: `--endpoint`, and the teacher."""

from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxplan.core.waiting import wait_for
from jaxplan.recipes.workdir import Workdir

if TYPE_CHECKING:
    from jaxplan.generate.endpoint import Endpoint


class Servers:
    """Each is None if there is no URL for it."""

    def __init__(self, config: ConfigDict, endpoint: str | None = None) -> None:
        self.endpoint = _client(endpoint or config.endpoint.get("url"), config, "endpoint")
        self.teacher = _client(config.teacher.url, config, "teacher")

    def check(self, workdir: Workdir) -> None:
        """A bad key or name fails before there is a workdir. A finished one needs no server."""
        for client in () if workdir.exists() else filter(None, (self.endpoint, self.teacher)):
            wait_for(client.check())

    def keep_replies(self, workdir: Workdir) -> None:
        for name, client in (("endpoint", self.endpoint), ("teacher", self.teacher)):
            if client:
                client.keep_replies(workdir.path / "replies" / name)


def _client(url: str | None, config: ConfigDict, section: str) -> "Endpoint | None":
    if not url:
        return None
    from jaxplan.generate.endpoint import Endpoint  # The client takes a second to import.

    settings = {key: value for key, value in config[section].items() if key != "url"}
    return Endpoint(url, section=section, **settings)
