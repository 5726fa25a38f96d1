"""`jaxplan eval`: any method on any model, in a workdir of its own."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from jaxplan.core import plugins
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, MakeEnvironment
from jaxplan.envs import environment_maker
from jaxplan.envs.tools.env import Equipped
from jaxplan.methods import METHODS, PREPARATIONS
from jaxplan.methods.knowself.knowledge import selector_name
from jaxplan.pipeline import agents, models, tool_use, world
from jaxplan.pipeline.evaluation import record_run
from jaxplan.pipeline.servers import Servers
from jaxplan.pipeline.workdir import Stage, Workdir
from jaxplan.rollout.tasks import some_tasks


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
    make_env = (with_tools := tool_use.equipped(make_env, config)) or make_env
    tasks = {split: some_tasks(make_env(), split, config.eval.episodes)}
    target, servers, scripted = Workdir(workdir), Servers(config, endpoint), make_env().baselines()
    if method in scripted and (model or endpoint):
        raise InputError(f"The method {method} is scripted. Drop --model and --endpoint.")
    if method not in scripted and not (model or endpoint):
        others = "".join(f", or --method {name}" for name in scripted)
        raise InputError(f"Give --model or --endpoint to play {method} with{others}.")
    in_play = world.lending(make_env, config, servers)
    if method in scripted:
        servers.check(target)
        player = _Player(lambda: scripted[method])
    else:
        player = _player(config, model, servers, method, make_env, target)
    hashes = {split: make_env().fingerprint(split), **player.hashes, **servers.fingerprints()}
    if with_tools:
        tool_use.check_reference(with_tools, config, tasks)
        hashes["tools"] = tool_use.tools_hash(with_tools)
    command = {"name": "eval", "endpoint": endpoint, "env": env, "split": split, "method": method}

    def play() -> None:
        name = re.split(r"\W", method)[-1]
        record_run(target, name, player.agent(), in_play, tasks, config, player.details)
        if with_tools and (reference := config.tools.reference):
            judge = with_tools.toolbox.model()
            tool_use.record_win_rate(target, name, reference, judge, config.eval.concurrency)

    servers_of_tools = with_tools.toolbox.stack if with_tools else contextlib.nullcontext()
    with servers_of_tools, Workdir.start(workdir, config, command=command, data=hashes) as opened:
        servers.hold_to(opened)
        servers.keep_replies(opened)
        opened.run([*player.stages, ("eval", play)])
    return opened


@dataclasses.dataclass(frozen=True)
class _Player:
    """An agent, which can be had once the `stages` have run, and what a workdir needs of it."""

    agent: Callable[[], Agent]
    stages: Sequence[Stage] = ()
    hashes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def _player(
    config: ConfigDict,
    model: str | None,
    servers: Servers,
    method: str,
    make_env: MakeEnvironment,
    workdir: Workdir,
) -> _Player:
    """All that can be wrong with the agent shows here, before the workdir is made."""
    plugins.resolve("method", method, METHODS)
    servers.check(workdir)
    gathers = method in PREPARATIONS and not config.eval.knowledge
    knowledge = None if gathers else agents.knowledge_for(model, config)
    setup = agents.setup_for(
        servers.endpoint or models.open_engine(model or "", config),
        config,
        knowledge=workdir.knowledge if gathers else knowledge,
        teacher=servers.teacher,
        make_env=make_env,
    )
    if isinstance(make_env, Equipped):
        make_env.toolbox.open_model = lambda: setup.teacher or setup.model
        if config.agent.examples is None:  # No expert knows the tools that a task is given.
            setup = dataclasses.replace(setup, options={**setup.options, "examples": 0})
    hashes = (models.fingerprints(model) if model else {}) | agents.fingerprints(knowledge, config)
    if gathers:
        gather = functools.partial(plugins.resolve("method", method, PREPARATIONS), setup)
        stages = [("prepare", functools.partial(gather, workdir.knowledge))]
        return _Player(lambda: agents.make_agent(method, setup), stages, hashes)
    agent, details = agents.make_agent(method, setup), {}
    if knowledge and method.startswith("knowself"):
        details["selector"] = selector_name(knowledge, has_teacher=bool(config.teacher.url))
    return _Player(lambda: agent, (), hashes, details)
