"""Train and study language agents that plan with knowledge and know when to ask for help.

The names in `__all__` are the public API. Importing this package does not import JAX.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.protocols import Completion, Environment, Expert, LanguageModel, Sampling
from jaxplan.core.records import Advice, Episode, Message, Outcome, Slip, Step, Turn
from jaxplan.methods import AgentSetup
from jaxplan.notebook import (
    check_environment,
    compare,
    layer_lens,
    load_agent,
    make_env,
    play,
    recipe_config,
    run,
    study,
)

if TYPE_CHECKING:
    from jaxplan.train.losses import LossSums

__all__ = [
    "Advice",
    "AgentSetup",
    "Completion",
    "Environment",
    "Episode",
    "Expert",
    "InputError",
    "JaxplanError",
    "LanguageModel",
    "LossSums",
    "Message",
    "Outcome",
    "Sampling",
    "Slip",
    "Step",
    "Turn",
    "check_environment",
    "compare",
    "layer_lens",
    "load_agent",
    "make_env",
    "play",
    "recipe_config",
    "run",
    "study",
]


def __getattr__(name: str) -> Any:
    if name == "LossSums":
        return pkgutil.resolve_name("jaxplan.train.losses:LossSums")
    raise AttributeError(f"module 'jaxplan' has no attribute {name!r}")
