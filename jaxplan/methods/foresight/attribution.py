"""Why an agent with a world model lost an episode: by rule, or as an LLM judges."""

import collections
import re
from typing import Any, Literal

from jaxplan import Episode, LanguageModel
from jaxplan.core import asking, simulations, turns
from jaxplan.core.help import WorldModelCall
from jaxplan.core.rows import Row
from jaxplan.methods.foresight import prompts
from jaxplan.pipeline.comparisons import place_of, verdicts_on
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.limits import Limits
from jaxplan.rollout.metrics import scored

Cause = Literal["no_call", "world_model", "query", "reading", "action", "unjudged"]
JUDGED: tuple[Cause, ...] = ("query", "reading", "action")


def cause_by_rule(episode: Episode) -> Cause:
    """Finds a loss's cause from the forecasts, the plan that the agent stated, and what it did."""
    calls = [(n, call) for n, step in enumerate(episode.steps) for call in step.simulations]
    forecasts = {call.forecast for _, call in calls}
    if cause := _plain_cause(episode):
        return cause
    for number, call in reversed(calls):
        if call.forecast == "won" and _was_played(episode, number, call):
            return "world_model"
        if call.forecast == "lost" and _was_played(episode, number, call):
            return _by_stated_plan(episode, number, call, same="reading", other="action")
    if won := [(number, call) for number, call in calls if call.forecast == "won"]:
        return _by_stated_plan(episode, *won[-1], same="action", other="reading")
    if "open" not in forecasts or any(simulations.plan_in(step.text) for step in episode.steps):
        return "query"
    # It saw only views, as for a question. Then it drew the wrong conclusion, or acted on none.
    return "reading" if episode.ending == "done" else "action"


async def cause_by_judge(judge: LanguageModel, episode: Episode) -> Cause:
    if cause := _plain_cause(episode):
        return cause
    prompt = prompts.JUDGE.format(
        marker=turns.SIMULATION, instruction=episode.instruction, episode=episode
    )
    about = f"the cause of losing {episode.task}"
    return await asking.ask(judge, prompt, _one_cause, about=about) or "unjudged"


def record_causes(workdir: Workdir, run: str, judge: LanguageModel | None, limits: Limits) -> None:
    """Adds the count of lost episodes for each cause, and stores each episode's."""

    async def attribute(episode: Episode) -> Row:
        cause = await cause_by_judge(judge, episode) if judge else cause_by_rule(episode)
        return {"env": episode.env, "split": episode.split, "task": episode.task, "cause": cause}

    played = scored(read_episodes(workdir.episodes(run)))
    lost = [episode for episode in played if not episode.success]
    verdicts = verdicts_on(lost, attribute, "causes", limits, workdir.data(f"causes_{run}"))

    def causes(row: Row) -> dict[str, Any]:
        own = (each for each in verdicts if place_of(each) == place_of(row))
        counts = collections.Counter(each["cause"] for each in own)
        was_judged = judge and counts.keys() & JUDGED
        return {"causes": dict(counts), "causes_by": "model-labelled" if was_judged else "rule"}

    workdir.record([row | causes(row) for row in workdir.results() if row["name"] == run])


def _plain_cause(episode: Episode) -> Cause | None:
    forecasts = {call.forecast for step in episode.steps for call in step.simulations}
    if not forecasts:
        return "no_call"
    return "world_model" if forecasts == {"failed"} else None


def _was_played(episode: Episode, number: int, call: WorldModelCall) -> bool:
    """Whether the agent went on just as the simulation had, to its end or to the episode's."""
    played = tuple(step.action for step in episode.steps[number : number + call.taken])
    is_whole = len(played) == call.taken or episode.ending == "done"
    return is_whole and played == call.actions[: len(played)]


def _by_stated_plan(
    episode: Episode, number: int, call: WorldModelCall, *, same: Cause, other: Cause
) -> Cause:
    """Picks a cause by whether the agent's stated plan is the one that it simulated."""
    if not (stated := simulations.plan_in(episode.steps[number].text)[: call.taken]):
        return "unjudged"
    is_same = len(stated) == call.taken and all(map(str.endswith, stated, call.actions))
    return same if is_same else other


def _one_cause(reply: str) -> Cause | None:
    named = [cause for cause in JUDGED if re.search(rf"\b{cause}\b", reply.lower())]
    return named[0] if len(named) == 1 else None
