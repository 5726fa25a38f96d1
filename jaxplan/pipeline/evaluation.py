"""A run: an agent's episodes on some splits, and its rows of results."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxplan.core.protocols import Agent, Audited, MakeEnvironment
from jaxplan.pipeline.workdir import Stage, Workdir
from jaxplan.rollout.episodes import at_once, play_episodes
from jaxplan.rollout.limits import current_limits
from jaxplan.rollout.metrics import by_part_and_split, order_rates, scored, summarise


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
    """Writes `episodes/<name>.jsonl`, and a row of results for each split, with `details` in it.

    Later stages go on after a test with some errors. They don't after an outage, or after errors
    in a run that settings are chosen on.
    """
    catalogue, details = make_env(), details or {}
    episodes = play_episodes(
        make_env,
        agent,
        tasks,
        max_steps=config.eval.max_steps,
        concurrency=at_once(make_env, config.eval.concurrency),
        path=workdir.episodes(name),
        catalogue=catalogue,
    )
    if isinstance(agent, Audited) and scored(episodes):
        agent.audit(scored(episodes))
    rows = []
    for env, split, own in by_part_and_split(episodes, catalogue):
        figures = summarise(own) | order_rates(own, env) | {"games": env.origin(split)}
        rows.append({"name": name, "env": env.name, **figures, **details})
    workdir.record(rows)
    errors = sum(row["errors"] for row in rows)
    if any(row["errors"] == row["episodes"] for row in rows):
        raise workdir.unplayed([name], can_go_on=False)
    if details.get("tuning") and errors > current_limits().max_errors:
        raise workdir.unplayed([name])
