"""Gives an environment with tools its toolbox, and compares its answers with another run's."""

import hashlib
import statistics
from typing import Any

from etils import epath

from jaxplan.core.errors import InputError
from jaxplan.core.intervals import wilson_interval
from jaxplan.core.protocols import LanguageModel, MakeEnvironment
from jaxplan.core.records import Episode
from jaxplan.core.rows import Row
from jaxplan.envs.tools import judge
from jaxplan.envs.tools.env import Equipped, ToolEnvironment
from jaxplan.envs.tools.toolbox import Toolbox, ToolsConfig
from jaxplan.pipeline.comparisons import verdicts_on
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import Tasks, episodes_by_task, read_episodes
from jaxplan.rollout.limits import Limits
from jaxplan.rollout.metrics import scored


def equipped(make_env: MakeEnvironment, config: ToolsConfig) -> Equipped | None:
    """Gives the environment the config's tools. None if it is not one that calls tools."""
    if not isinstance(make_env(), ToolEnvironment):
        return None
    maker = Equipped(make_env, Toolbox(config))
    maker().check_toolbox()
    return maker


def tools_hash(maker: Equipped) -> str:
    """Hashes the tools as an agent is shown them, and the calls that are replayed."""
    described = [list(map(str, maker().catalogue().values())), maker.toolbox.recorded]
    return hashlib.sha256(ascii(described).encode()).hexdigest()


def check_reference(maker: Equipped, path: str | None, tasks: Tasks) -> None:
    if not path:
        return
    env, theirs = maker(), episodes_by_task(path)
    for task in (task for own in tasks.values() for task in own):
        opening = str(env.own_task(task))
        if task not in theirs or any(s.observation != opening for s in theirs[task].steps[:1]):
            raise InputError(
                f"{path} has no episode of {task}. Give tools.reference a run on the same tasks."
            )


def record_win_rate(
    workdir: Workdir, run: str, reference: epath.PathLike, model: LanguageModel, limits: Limits
) -> None:
    """Adds `win_rate` to the run's rows. A pair with no verdict is counted, and left out of it."""
    theirs = {episode.task: episode for episode in scored(read_episodes(reference))}
    episodes = [e for e in scored(read_episodes(workdir.episodes(run))) if e.task in theirs]

    async def compare(ours: Episode) -> Row:
        won = await judge.preference(model, ours, theirs[ours.task])
        return {"split": ours.split, "task": ours.task, "won": won}

    path = workdir.data(f"wins_{run}")
    verdicts = verdicts_on(episodes, compare, "comparisons", limits, path)

    def figures(split: str) -> dict[str, Any]:
        own = [row["won"] for row in verdicts if row["split"] == split]
        judged = [won for won in own if won is not None]
        return {
            "win_rate": statistics.fmean(judged) if judged else None,
            "win_interval": wilson_interval(sum(judged), len(judged)) if judged else None,
            "uncompared": len(own) - len(judged),
        }

    workdir.record([row | figures(row["split"]) for row in workdir.results() if row["name"] == run])
