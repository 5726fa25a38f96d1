"""The server's limits."""

from pydantic import PositiveInt

from jaxplan.core.config import Section


class ServeConfig(Section):
    max_tokens: PositiveInt = 1024
    """The longest reply to a request that sets no limit of its own."""
    max_requests: PositiveInt = 256
    """The most requests that are running or waiting. Any more get the status 429."""
    max_bytes: PositiveInt = 4_000_000
    """The largest body of a request. A larger one gets the status 413."""
