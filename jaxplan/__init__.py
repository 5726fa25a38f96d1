"""Train and study language agents that plan with knowledge and know when to ask for help.

The names in `__all__` are the public API. Importing this package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxplan.agents.setup import AgentSetup
from jaxplan.core.errors import InputError, JaxplanError
from jaxplan.core.help import Help
from jaxplan.core.protocols import Completion, Environment, Expert, LanguageModel, Sampling
from jaxplan.core.records import Advice, Episode, Message, Outcome, Slip, Step, Turn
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
    from jaxplan.analysis.marked_chats import lens
    from jaxplan.data.from_rows import make_batch, make_examples
    from jaxplan.inference.engine import Engine
    from jaxplan.inference.texts import generate
    from jaxplan.model.from_scratch import random_model, tiny_model
    from jaxplan.model.loading import with_lora
    from jaxplan.model.model import Model
    from jaxplan.model.saving import save_model
    from jaxplan.model.vocabulary import with_situation_tokens
    from jaxplan.pipeline.models import load_model
    from jaxplan.train.losses import LossSums, rpo_loss, sft_loss
    from jaxplan.train.step import TrainState, init_train_state, make_train_step

__all__ = [
    "Advice",
    "AgentSetup",
    "Completion",
    "Engine",
    "Environment",
    "Episode",
    "Expert",
    "Help",
    "InputError",
    "JaxplanError",
    "LanguageModel",
    "LossSums",
    "Message",
    "Model",
    "Outcome",
    "Sampling",
    "Slip",
    "Step",
    "TrainState",
    "Turn",
    "check_environment",
    "compare",
    "generate",
    "init_train_state",
    "layer_lens",
    "lens",
    "load_agent",
    "load_model",
    "make_batch",
    "make_env",
    "make_examples",
    "make_train_step",
    "play",
    "random_model",
    "recipe_config",
    "rpo_loss",
    "run",
    "save_model",
    "sft_loss",
    "study",
    "tiny_model",
    "with_lora",
    "with_situation_tokens",
]

# These import JAX, so each is loaded when it is first used.
_LAZY = {
    "jaxplan.analysis.marked_chats": ("lens",),
    "jaxplan.data.from_rows": ("make_batch", "make_examples"),
    "jaxplan.inference.engine": ("Engine",),
    "jaxplan.inference.texts": ("generate",),
    "jaxplan.model.from_scratch": ("random_model", "tiny_model"),
    "jaxplan.model.loading": ("with_lora",),
    "jaxplan.model.model": ("Model",),
    "jaxplan.model.saving": ("save_model",),
    "jaxplan.model.vocabulary": ("with_situation_tokens",),
    "jaxplan.pipeline.models": ("load_model",),
    "jaxplan.train.losses": ("LossSums", "rpo_loss", "sft_loss"),
    "jaxplan.train.step": ("TrainState", "init_train_state", "make_train_step"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'jaxplan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
