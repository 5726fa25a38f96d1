"""Environments and rollouts, which need no JAX."""

import os
from collections.abc import Mapping
from typing import Any

from jaxplan.core.errors import InputError, require_number
from jaxplan.core.protocols import Agent, Environment, MakeEnvironment
from jaxplan.core.records import Episode
from jaxplan.core.run_state import fresh_run
from jaxplan.envs import environment_maker
from jaxplan.envs.contract import check_contract
from jaxplan.rollout.episodes import play_episodes
from jaxplan.rollout.limits import DEFAULT_LIMITS
from jaxplan.rollout.tasks import some_tasks

Path = str | os.PathLike[str]


def make_env(name: str, *, data_dir: Path | None = None) -> Environment:
    """Makes an environment to step by hand."""
    return maker_of(name, data_dir)()


@fresh_run()
def play(
    agent: Agent,
    env: str | type[Environment],
    split: str,
    *,
    episodes: int | None = None,
    max_steps: int | None = None,
    data_dir: Path | None = None,
    config: Mapping[str, Any] | None = None,
) -> list[Episode]:
    """Plays a split, or that many of its tasks. Print an episode to read it.

    `config` may offer a world model, as in `{"world.mode": "normal"}`, and sets `eval` keys.
    """
    if not callable(agent):
        raise InputError("`play` takes an agent. Make one of a model with `load_agent`.")
    for name, count in (("episodes", episodes), ("max_steps", max_steps)):
        require_number(name, 1 if count is None else count, least=1)
    maker, limits = maker_of(env, data_dir), DEFAULT_LIMITS
    if config:
        from jaxplan.core.config import flatten
        from jaxplan.methods import REGISTRY
        from jaxplan.pipeline.models import Loader
        from jaxplan.pipeline.world import with_world_model

        if key := next((key for key in flatten(config) if key.startswith("tools.")), None):
            raise InputError(f"`play` takes no {key}. Give it to `jaxplan eval`.")
        whole = REGISTRY.command_config("eval", config)
        maker = with_world_model(maker, whole.world, Loader.of(whole), whole.eval.max_tokens)
        episodes, max_steps = episodes or whole.eval.episodes, max_steps or whole.eval.max_steps
        limits = whole.eval.limits
    tasks = {split: some_tasks(maker(), split, episodes)}
    return play_episodes(maker, agent, tasks, max_steps=max_steps, limits=limits, catalogue=maker())


@fresh_run()
def check_environment(
    env: str | type[Environment], *, data_dir: Path | None = None, tasks: int = 2
) -> None:
    """Plays that many `tasks` of each split, and raises `InputError` at the first broken rule."""
    check_contract(maker_of(env, data_dir), tasks)


def maker_of(env: str | type[Environment], data_dir: Path | None) -> MakeEnvironment:
    return environment_maker(env, os.fspath(data_dir) if data_dir else None)
