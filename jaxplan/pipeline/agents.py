"""From a method's name, a model and a config to an agent."""

from etils import epath
from ml_collections import ConfigDict

from jaxplan.agents.setup import AgentSetup
from jaxplan.core import files, plugins
from jaxplan.core.protocols import Agent, LanguageModel, MakeEnvironment
from jaxplan.knowledge.manual import manual_in
from jaxplan.methods import METHODS
from jaxplan.model.storage import MODEL_FILE
from jaxplan.pipeline import models
from jaxplan.pipeline.servers import Servers
from jaxplan.pipeline.workdir import Workdir


def stored_agent(
    source: epath.PathLike, method: str, config: ConfigDict, make_env: MakeEnvironment | None
) -> Agent:
    """An agent from a stored model, with the knowledge of the workdir that it is in."""
    plugins.resolve("method", method, METHODS)  # A wrong name fails before the weights load.
    setup = setup_for(
        models.open_engine(source, config),
        config,
        knowledge=knowledge_for(source, config),
        teacher=Servers(config).teacher,
        make_env=make_env,
    )
    return make_agent(method, setup)


def setup_for(
    model: LanguageModel,
    config: ConfigDict,
    *,
    knowledge: epath.Path | None,
    teacher: LanguageModel | None,
    make_env: MakeEnvironment | None,
) -> AgentSetup:
    return AgentSetup(
        model=model,
        max_tokens=config.eval.max_tokens,
        knowledge=knowledge,
        teacher=teacher,
        options=config.agent.to_dict() | options_in(config.world.mode),
        make_env=make_env,
        max_steps=config.eval.max_steps,
        open_model=lambda location: models.open_engine(location, config),
    )


def options_in(mode: str) -> dict[str, float]:
    """An agent that can be made to simulate is, where it must."""
    return {"simulation_rate": 1.0} if mode == "forced" else {}


def make_agent(method: str, setup: AgentSetup) -> Agent:
    return plugins.resolve("method", method, METHODS)(setup)


def knowledge_beside(source: epath.PathLike) -> epath.Path | None:
    """That of a workdir or an exported folder, or of the workdir that a checkpoint is in."""
    knowledge = _workdir_of(source).knowledge
    return knowledge if knowledge.exists() else None


def instruction_beside(source: epath.PathLike) -> str:
    """What a workdir's model was told in its episodes, if that was the same for every task."""
    workdir = _workdir_of(source)
    if not workdir.exists():
        return ""
    own = workdir.episodes(workdir.description().get("model") or "")
    played = [own] if own.exists() else own.parent.glob("*.jsonl")
    told = {row.get("instruction") for path in played for row in files.read_jsonl(path)}
    instructions = list(filter(None, told))
    return instructions[0] if len(instructions) == 1 else ""


def knowledge_for(source: epath.PathLike | None, config: ConfigDict) -> epath.Path | None:
    if config.eval.knowledge:
        return files.absolute(config.eval.knowledge)
    return knowledge_beside(source) if source else None


def fingerprints(knowledge: epath.Path | None, config: ConfigDict) -> dict[str, str]:
    """These stand for what an agent is given besides its model, in `config.json`."""
    source = config.agent.knowledge_model
    hashes = models.fingerprints(source, "knowledge_model") if source else {}
    if knowledge is None:
        return hashes
    stored = [knowledge := manual_in(knowledge)]
    if knowledge.is_dir():
        stored = sorted([*knowledge.glob("*.json*"), *knowledge.glob("*.npz")])
    return hashes | {file.name: files.sha256(files.existing(file)) for file in stored}


def _workdir_of(source: epath.PathLike) -> Workdir:
    folder = files.absolute(source)
    return Workdir(folder.parent.parent if (folder / MODEL_FILE).exists() else folder)
