"""What an agent is given besides its model: its options, its knowledge and its instruction."""

from etils import epath

from jaxplan.agents.setup import AgentSetup
from jaxplan.core import files
from jaxplan.core.config import Section
from jaxplan.core.protocols import LanguageModel, MakeEnvironment
from jaxplan.knowledge.handbooks import documents_of
from jaxplan.knowledge.manual import manual_in
from jaxplan.model.storage import MODEL_FILE
from jaxplan.pipeline import models
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir


def setup_for(
    model: LanguageModel,
    config: Config,
    knowledge: epath.Path | None,
    teacher: LanguageModel | None,
    make_env: MakeEnvironment | None,
    source: epath.PathLike | None,
) -> AgentSetup:
    """`source` is where the model is stored, if it is."""
    return AgentSetup(
        model=model,
        max_tokens=config.eval.max_tokens,
        knowledge=knowledge,
        own_knowledge=knowledge_beside(source) if source else None,
        teacher=teacher,
        options=config.agent.model_dump() | options_in(config.world.mode),
        make_env=make_env,
        max_steps=config.eval.max_steps,
        limits=config.eval.limits,
        open_model=models.Loader.of(config).open_engine,
    )


def options_in(mode: str) -> dict[str, float]:
    """An agent that can be made to simulate is made to, in the mode where it must."""
    return {"simulation_rate": 1.0} if mode == "forced" else {}


def knowledge_beside(source: epath.PathLike) -> epath.Path | None:
    """The knowledge folder of a workdir, of an export, or of a checkpoint's workdir."""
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


def knowledge_for(source: epath.PathLike | None, config: EvalConfig) -> epath.Path | None:
    if config.knowledge:
        return files.absolute(config.knowledge)
    return knowledge_beside(source) if source else None


def fingerprints(knowledge: epath.PathLike | None, options: Section) -> dict[str, str]:
    """These stand for what an agent is given besides its model, in `config.json`."""
    hashes = models.fingerprints(getattr(options, "knowledge_model", None), "knowledge_model")
    if not knowledge:
        return hashes
    stored = [knowledge := manual_in(files.absolute(knowledge))]
    if knowledge.is_dir():
        stored = sorted({*documents_of(knowledge), *knowledge.glob("*.npz")})
    names = (
        str(file.relative_to(knowledge)) if file != knowledge else file.name for file in stored
    )
    return hashes | {n: files.sha256(files.existing(f)) for n, f in zip(names, stored, strict=True)}


def _workdir_of(source: epath.PathLike) -> Workdir:
    folder = files.absolute(source)
    return Workdir(folder.parent.parent if (folder / MODEL_FILE).exists() else folder)
