"""Evaluating an agent: as a stage of a recipe, and as `jaxplan eval`."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import files, plugins
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, LanguageModel, MakeEnvironment
from jaxplan.envs import environment_maker
from jaxplan.methods import METHODS, AgentSetup
from jaxplan.methods.knowself.knowledge import selector_name
from jaxplan.model.storage import MODEL_FILE
from jaxplan.recipes import models
from jaxplan.recipes.workdir import Stage, Workdir
from jaxplan.rollout.episodes import at_once, play_episodes, some_tasks
from jaxplan.rollout.metrics import summarise


def evaluate(
    config: ConfigDict,
    *,
    model: str | None,
    endpoint: str | None,
    env: str,
    split: str,
    method: str,
    workdir: epath.PathLike,
    data_dir: str | None = None,
) -> Workdir:
    """Plays a split with a local `model`, the one at `endpoint`, or a scripted baseline."""
    models.mesh(config)  # Joins the other hosts, if there are any.
    make_env = environment_maker(env, data_dir)
    tasks = {split: some_tasks(make_env(), split, config.eval.episodes)}
    hashes = {split: make_env().fingerprint(split)}
    if baseline := make_env().baselines().get(method):
        if model or endpoint:
            raise InputError(f"The method {method} is scripted. Drop --model and --endpoint.")
        agent, knowledge = baseline, None
    elif not (model or endpoint):
        scripted = "".join(f", or --method {name}" for name in make_env().baselines())
        raise InputError(f"Give --model or --endpoint to play {method} with{scripted}.")
    elif model:
        agent, knowledge = stored_agent(model, method, config), knowledge_for(model, config)
        hashes["model"] = models.fingerprint(model)
    else:
        served, knowledge = (
            models.endpoint(endpoint or "", config.endpoint.model),
            knowledge_for(None, config),
        )
        agent = make_agent(method, served, config, knowledge)
    details = {}
    if knowledge:
        for file in sorted(knowledge.glob("*.json")) if knowledge.is_dir() else [knowledge]:
            hashes[file.name] = files.sha256(file)
        if method == "knowself":
            details["selector"] = selector_name(knowledge, has_teacher=bool(config.teacher.url))
    command = {"name": "eval", "endpoint": endpoint, "env": env, "split": split, "method": method}
    name = re.split(r"\W", method)[-1]
    with Workdir.start(workdir, config, command=command, data=hashes) as opened:
        opened.run(
            [("eval", lambda: record_run(opened, name, agent, make_env, tasks, config, details))]
        )
    return opened


def stored_agent(source: epath.PathLike, method: str, config: ConfigDict) -> Agent:
    """An agent from a stored model, with the knowledge of the workdir that it is in."""
    plugins.resolve("method", method, METHODS)  # A wrong name fails before the weights load.
    return make_agent(
        method, models.open_engine(source, config), config, knowledge_for(source, config)
    )


def knowledge_beside(source: epath.PathLike) -> epath.Path | None:
    """The rules in a workdir or an exported folder, or in the workdir that a checkpoint is in."""
    folder = files.absolute(source)
    folder = folder.parent.parent if (folder / MODEL_FILE).exists() else folder
    knowledge = Workdir(folder).knowledge
    return knowledge if knowledge.exists() else None


def knowledge_for(source: epath.PathLike | None, config: ConfigDict) -> epath.Path | None:
    if config.eval.knowledge:
        return files.absolute(config.eval.knowledge)
    return knowledge_beside(source) if source else None


def make_agent(
    method: str, model: LanguageModel, config: ConfigDict, knowledge: epath.Path | None
) -> Agent:
    setup = AgentSetup(
        model=model,
        max_tokens=config.eval.max_tokens,
        knowledge=knowledge,
        teacher=models.teacher(config),
    )
    return plugins.resolve("method", method, METHODS)(setup)


def baseline_stages(
    workdir: Workdir,
    make_env: MakeEnvironment,
    tasks: Mapping[str, Sequence[str]],
    config: ConfigDict,
) -> list[Stage]:
    """A run for each of the environment's scripted agents."""
    return [
        (
            f"eval_{name}",
            functools.partial(record_run, workdir, name, agent, make_env, tasks, config),
        )
        for name, agent in make_env().baselines().items()
    ]


def record_run(
    workdir: Workdir,
    name: str,
    agent: Agent,
    make_env: MakeEnvironment,
    tasks: Mapping[str, Sequence[str]],
    config: ConfigDict,
    details: Mapping[str, Any] | None = None,
) -> None:
    """Writes `episodes/<name>.jsonl`, and a row of results for each split, with `details` in it."""
    episodes = play_episodes(
        make_env,
        agent,
        tasks,
        max_steps=config.eval.max_steps,
        concurrency=at_once(make_env, config.eval.concurrency),
        path=workdir.episodes(name),
    )
    workdir.record(
        [
            {"name": name, "env": make_env().name}
            | summarise([episode for episode in episodes if episode.split == split])
            | {"games": make_env().origin(split), **(details or {})}
            for split in tasks
        ]
    )
