"""A run: an agent's episodes on some splits, and its rows of results."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core.protocols import Agent, Audited, MakeEnvironment
from jaxplan.recipes.workdir import Stage, Workdir
from jaxplan.rollout.episodes import at_once, play_episodes
from jaxplan.rollout.metrics import by_part_and_split, order_rates, summarise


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
    if isinstance(agent, Audited):
        agent.audit(episodes)
    rows = []
    for env, split, own in by_part_and_split(episodes, make_env()):
        figures = summarise(own) | order_rates(own, env) | {"games": env.origin(split)}
        rows.append({"name": name, "env": env.name, **figures, **(details or {})})
    workdir.record(rows)
