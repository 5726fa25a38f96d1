"""`jaxplan serve`: finds the agent that a model or a workdir stands for."""

import dataclasses

from jaxplan.agents.loaded import LoadedAgent
from jaxplan.agents.responders import AgentResponder, ModelResponder
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, LanguageModel, MakeEnvironment
from jaxplan.core.responses import Responding
from jaxplan.model.vocabulary import situation_ids
from jaxplan.pipeline import agents, servers
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.models import Loader
from jaxplan.pipeline.registry import Registry
from jaxplan.pipeline.workdir import Workdir

PLAIN = "plain"


def method_of(source: str, registry: Registry) -> str | None:
    """The agent that a built-in recipe's workdir has trained, if that bears the recipe's name."""
    recipe = (
        workdir.description()["config"].get("recipe")
        if (workdir := Workdir(source)).exists()
        else None
    )
    return recipe if recipe in registry.agents else None


def responder(
    registry: Registry,
    config: Config,
    method: str,
    make_env: MakeEnvironment | None,
    *,
    must_ask: bool,
) -> Responding:
    """With `must_ask`, a model that has no token to ask with is refused."""
    source = config.model.source or ""
    engine = Loader.of(config).open_engine(source)
    if method == PLAIN:
        return ModelResponder(engine)
    spec, knowledge = registry.agent(method), agents.knowledge_for(source, config.eval)
    setup = agents.setup_for(
        engine, config, knowledge, servers.client(config.teacher, "teacher"), make_env, source
    )
    if must_ask and not situation_ids(engine.model.chat):
        raise InputError(
            f"{source} has not learned to ask, so it would never read the knowledge. Train it "
            "with `jaxplan run knowself`, or drop --knowledge."
        )
    if isinstance(agent := spec.make(setup), Responding):
        return agent

    def on(model: LanguageModel) -> Agent:
        own = spec.make(dataclasses.replace(setup, model=model))
        return LoadedAgent(own, lambda: agents.instruction_beside(source), wants_episodes=True)

    return AgentResponder(engine, on)
