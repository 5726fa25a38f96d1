"""Trained agents, to play with or to look into."""

from collections.abc import Mapping
from typing import Any

from jaxplan.agents.loaded import LoadedAgent
from jaxplan.analysis.frames import Layers
from jaxplan.api.playing import Path, maker_of
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Environment
from jaxplan.core.responses import Responding
from jaxplan.core.run_state import fresh_run
from jaxplan.methods import REGISTRY
from jaxplan.methods.knowself.lens import as_trained, labelled_steps
from jaxplan.model.model import Model
from jaxplan.model.vocabulary import with_situation_tokens
from jaxplan.pipeline import agents, servers
from jaxplan.pipeline.models import Loader
from jaxplan.pipeline.workdir import Workdir


@fresh_run()
def load_agent(
    model: Path | Model,
    *,
    method: str = "knowself",
    config: Mapping[str, Any] | None = None,
    env: str | type[Environment] | None = None,
    data_dir: Path | None = None,
) -> LoadedAgent:
    """Makes a method's agent of a `Model`, or of anything that `load_model` takes.

    The agent takes a chat in any layout, as messages or as dictionaries. A method that shows worked
    examples or action knowledge takes them from `env`.
    """
    whole = REGISTRY.command_config("eval", config or {}, method=method)
    maker, loader = maker_of(env, data_dir) if env else None, Loader.of(whole)
    source = None if isinstance(model, Model) else model
    engine = loader.engine(model) if isinstance(model, Model) else loader.open_engine(model)
    knowledge = agents.knowledge_for(source, whole.eval)
    teacher = servers.client(whole.teacher, "teacher")
    setup = agents.setup_for(engine, whole, knowledge, teacher, maker, source)
    agent = REGISTRY.agent(method).make(setup)
    takes_any_chat = (
        method not in REGISTRY.agents or method == "plain" or isinstance(agent, Responding)
    )
    return LoadedAgent(
        agent,
        lambda: agents.instruction_beside(source) if source else "",
        wants_episodes=not takes_any_chat,
    )


def layer_lens(
    workdir: Path,
    *,
    run: str | None = None,
    model: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> Layers:
    """Reads a model at the held-out steps that a KnowSelf recipe labelled in `workdir`.

    That is its last checkpoint, its checkpoint `run`, or any other `model`. One that lacks the
    situation tokens gets them as training would give them.
    """
    if run and model:
        raise InputError("Give layer_lens a `run` of the workdir or another `model`, not both.")
    steps = labelled_steps(opened := Workdir(workdir))
    trained = {} if model else as_trained(opened)
    whole = REGISTRY.command_config("lens", {**trained, **(config or {})})
    loaded = Loader.of(whole).open(model or opened.checkpoint(run or opened.description()["model"]))
    return Layers(with_situation_tokens(loaded), steps, whole.train.packing)
