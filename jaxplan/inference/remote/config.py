"""The config's sections for servers. Importing them doesn't load the client, which is slow."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jaxplan.core.config import MayChange, Section


class ClientConfig(Section):
    url: str | None = None
    """The URL of an OpenAI-compatible server, which ends in `/v1`."""
    model: str | None = None
    """The model to ask the server for, if it lists several."""
    key_variable: MayChange[str] = "OPENAI_API_KEY"
    """The environment variable that holds the server's key."""
    timeout: MayChange[PositiveFloat] = 120.0
    """The seconds to wait for an answer, with its time in the server's queue."""
    retries: MayChange[NonNegativeInt] = 6
    """The further tries after a timeout, a broken connection, or the status 408, 409, 429, 5xx."""
    thinking_tokens: MayChange[NonNegativeInt] = 8192
    """The tokens that are added to a reply's limit if the model thinks before it answers."""


class ServerConfig(ClientConfig):
    concurrency: MayChange[PositiveInt] = 16
    """The requests in flight, for each host."""
    budget: MayChange[NonNegativeInt | None] = None
    """The most tokens that the server may read and write over the workdir's life."""


class EndpointConfig(ServerConfig):
    tokenizer: str | None = None
    """The served model's Hub id or folder, for methods that score text."""
