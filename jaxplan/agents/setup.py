"""What a method makes its agent from."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from etils import epath

from jaxplan.core.config import Section
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, Environment, LanguageModel, MakeEnvironment
from jaxplan.rollout.limits import DEFAULT_LIMITS, Limits

Options = TypeVar("Options", bound=Section)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSetup:
    """What a method makes its agent from.

    `own_knowledge` is the folder that its training left, and `knowledge` is that or the user's.
    `options` is the config's `agent` section. `make_env` is for the training split and for how
    actions are written: an agent sees nothing of the episode in play but its history.
    """

    model: LanguageModel
    max_tokens: int = 256
    knowledge: epath.Path | None = None
    own_knowledge: epath.Path | None = None
    teacher: LanguageModel | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    make_env: MakeEnvironment | None = None
    max_steps: int | None = None
    limits: Limits = DEFAULT_LIMITS
    open_model: Callable[[epath.PathLike], LanguageModel] | None = None

    def options_as(self, kind: type[Options]) -> Options:
        """The options that a `Section` declares, checked, and with its defaults for the others."""
        return kind().changed({k: v for k, v in self.options.items() if k in kind.model_fields})


MakeAgent = Callable[[AgentSetup], Agent]


@dataclasses.dataclass(frozen=True)
class AgentSpec:
    """An agent as a method registers it. `options` declares the `agent.*` keys that it reads.

    `prepare` gathers knowledge into a folder before an evaluation, if `eval.knowledge` gives none.
    `details` gives further fields for the rows of results of `jaxplan eval`.
    """

    make: MakeAgent
    options: type[Section] = Section
    _: dataclasses.KW_ONLY
    reads_knowledge: bool = False
    prepare: Callable[[AgentSetup, epath.Path], None] | None = None
    details: Callable[[AgentSetup], Mapping[str, Any]] = lambda _: {}


def environment(setup: AgentSetup) -> Environment:
    if setup.make_env is None:
        raise InputError(
            "This method needs to know its environment. Give --env, or load_agent an `env`."
        )
    return setup.make_env()


def knowledge_file(setup: AgentSetup, name: str, method: str) -> epath.Path:
    if setup.knowledge is None or not (setup.knowledge / name).exists():
        raise InputError(
            f"The method {method} needs a `knowledge` folder with {name} in it. Point "
            "--config.eval.knowledge at the one in the workdir of that method's run."
        )
    return setup.knowledge / name
