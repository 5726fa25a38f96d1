"""A method is an agent plus the functions that make its training data."""

import dataclasses

from etils import epath

from jaxplan.core.protocols import LanguageModel

# Each is a function from an `AgentSetup` to an agent.
METHODS = {
    "plain": "jaxplan.methods.plain:plain_agent",
    "knowself": "jaxplan.methods.knowself.agent:stored_agent",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSetup:
    """What a method makes its agent from. `knowledge` is the folder that its training left."""

    model: LanguageModel
    max_tokens: int = 256
    knowledge: epath.Path | None = None
    teacher: LanguageModel | None = None
