"""`jaxplan eval`: any method on any model, in a workdir of its own."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxplan.agents.setup import AgentSpec
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, MakeEnvironment
from jaxplan.envs.tools.env import Equipped
from jaxplan.envs.tools.toolbox import ToolsConfig
from jaxplan.pipeline import agents, models, tool_use, world
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.evaluation import record_run
from jaxplan.pipeline.registry import Method, Registry
from jaxplan.pipeline.servers import Servers
from jaxplan.pipeline.stages import Stage, run_stages
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.tasks import some_tasks


def evaluate(
    registry: Registry,
    config: Config,
    make_env: MakeEnvironment,
    workdir: Workdir,
    *,
    env: str,
    split: str,
    method: str,
) -> None:
    """Plays a split with `model.source`, the model at `endpoint.url`, or a scripted baseline."""
    model, endpoint, loader = config.model.source, config.endpoint.url, models.Loader.of(config)
    loader.start()
    make_env = (with_tools := tool_use.equipped(make_env, config.tools)) or make_env
    if not with_tools and config.tools != ToolsConfig() and not workdir.exists():
        raise InputError(f"The tools keys would have no effect: {env} calls no tools. Drop them.")
    tasks = {split: some_tasks(make_env(), split, config.eval.episodes)}
    servers = Servers(config.endpoint, config.teacher, config.world)
    scripted, max_tokens = make_env().baselines(), config.eval.max_tokens
    if method in scripted and (model or endpoint):
        raise InputError(f"The method {method} is scripted. Drop --model and --endpoint.")
    if method not in scripted and not (model or endpoint):
        others = "".join(f", or --method {name}" for name in scripted)
        raise InputError(f"Give --model or --endpoint to play {method} with{others}.")
    in_play = world.with_world_model(make_env, config.world, loader, max_tokens, servers)
    servers.check(workdir)
    owner, spec = (Method(), None) if method in scripted else registry.find("agents", method)
    player = _Player(lambda: scripted[method])
    if spec:
        player = _player(spec, config, servers, make_env, workdir)
    hashes = {split: make_env().fingerprint(split), **player.hashes, **servers.fingerprints()}
    if with_tools:
        tool_use.check_reference(with_tools, config.tools.reference, tasks)
        hashes["tools"] = tool_use.tools_hash(with_tools)
    command = {"name": "eval", "endpoint": endpoint, "env": env, "split": split, "method": method}
    name = method if method in scripted or method in owner.agents else next(iter(owner.agents))
    limits = config.eval.limits

    def play() -> None:
        record_run(workdir, name, player.agent(), in_play, tasks, config.eval, player.details)
        if with_tools and (reference := config.tools.reference):
            tool_use.record_win_rate(workdir, name, reference, with_tools.toolbox.model(), limits)

    with (
        with_tools.toolbox.stack if with_tools else contextlib.nullcontext(),
        workdir.opened(config, command=command, data=hashes, columns=owner.columns),
    ):
        servers.attach(workdir)
        test = Stage("eval", play, makes=[f"episodes/{name}.jsonl"])
        run_stages([*player.stages, test], workdir, limits.max_errors)


@dataclasses.dataclass(frozen=True)
class _Player:
    """An agent, which can be had once the `stages` have run, and what a workdir needs of it."""

    agent: Callable[[], Agent]
    stages: Sequence[Stage] = ()
    hashes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def _player(
    spec: AgentSpec, config: Config, servers: Servers, make_env: MakeEnvironment, workdir: Workdir
) -> _Player:
    """All that can be wrong with the agent shows here, before the workdir is made."""
    source, prepare = config.model.source, None if config.eval.knowledge else spec.prepare
    knowledge = None if prepare else agents.knowledge_for(source, config.eval)
    model = servers.endpoint or models.Loader.of(config).open_engine(source or "")
    given = workdir.knowledge if prepare else knowledge
    setup = agents.setup_for(model, config, given, servers.teacher, make_env, source)
    if isinstance(make_env, Equipped):
        make_env.toolbox.open_model = lambda: setup.teacher or setup.model
        if setup.options.get("examples") is None:  # No expert knows a task's own tools.
            setup = dataclasses.replace(setup, options={**setup.options, "examples": 0})
    hashes = models.fingerprints(source) | agents.fingerprints(knowledge, config.agent)
    if prepare:
        stage = Stage("prepare", functools.partial(prepare, setup, workdir.knowledge))
        return _Player(lambda: spec.make(setup), [stage], hashes)
    agent = spec.make(setup)
    return _Player(lambda: agent, (), hashes, spec.details(setup))
