"""A run: an agent's episodes on some splits, and its rows of results."""

from collections.abc import Mapping
from typing import Any

from jaxplan.core.protocols import Agent, Audited, MakeEnvironment
from jaxplan.pipeline.sections import EvalConfig
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import Tasks, play_episodes
from jaxplan.rollout.metrics import by_part_and_split, order_rates, scored, summarise


def record_run(
    workdir: Workdir,
    name: str,
    agent: Agent,
    make_env: MakeEnvironment,
    tasks: Tasks,
    config: EvalConfig,
    details: Mapping[str, Any] | None = None,
    *,
    audits: bool = True,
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
        max_steps=config.max_steps,
        limits=config.limits,
        path=workdir.episodes(name),
        catalogue=catalogue,
    )
    if audits and isinstance(agent, Audited) and scored(episodes):
        agent.audit(scored(episodes))
    rows = []
    for env, split, own in by_part_and_split(episodes, catalogue):
        figures = summarise(own) | order_rates(own, env) | {"games": env.origin(split)}
        rows.append({"name": name, "env": env.name, **figures, **details})
    workdir.record(rows)
    errors = sum(row["errors"] for row in rows)
    if any(row["errors"] == row["episodes"] for row in rows):
        raise workdir.unplayed([name], can_go_on=False)
    if details.get("tuning") and errors > config.limits.max_errors:
        raise workdir.unplayed([name])
