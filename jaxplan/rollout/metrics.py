"""The figures of a run of episodes, as `results.json` holds them."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxplan.core.action_knowledge import ActionKnowledge, Verdict, graph_for
from jaxplan.core.differences import success_change
from jaxplan.core.help import BUILT_IN_KINDS, in_order
from jaxplan.core.intervals import ratio_interval, wilson_interval
from jaxplan.core.protocols import Environment
from jaxplan.core.records import Episode

_MEANS = (
    *("success", "reward", "ci95", "steps", "tokens", "attempts", "first_attempt_success"),
    *("knowledge_rate", "reflection_rate", "invalid_rate", "simulation_rate", "simulations"),
)
_GROUPS = (
    *("help", "forecasts", "success_by_type", "reward_by_type"),
    *("metrics", "counts", "intervals"),
)


def scored(episodes: Sequence[Episode]) -> list[Episode]:
    """Leaves out the episodes that ended in an error, which say nothing of the agent."""
    return [episode for episode in episodes if episode.ending != "error"]


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Makes a row of results. Errors count in no mean or rate, which is None if all are errors."""
    own = scored(episodes)
    return {
        "split": episodes[0].split,
        "episodes": len(episodes),
        "errors": len(episodes) - len(own),
        "endings": dict(collections.Counter(episode.ending for episode in episodes)),
    } | (_figures(own) if own else dict.fromkeys(_MEANS) | {name: {} for name in _GROUPS})


def _figures(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Computes the means over episodes, and the rates as shares of all steps."""
    steps = [step for episode in episodes for step in episode.steps]
    wins = sum(episode.success for episode in episodes)
    ones, lengths = [1] * len(episodes), [len(episode.steps) for episode in episodes]
    tokens = list(map(tokens_in, episodes))
    kinds = in_order([*BUILT_IN_KINDS, *kinds_in(episodes)])
    help = {kind: _help(episodes, kind) for kind in kinds}
    forecasts = collections.Counter(call.forecast for step in steps for call in step.simulations)
    invalid = [sum(not step.valid for step in e.steps) for e in episodes]
    by_type = collections.defaultdict(list)
    for episode in episodes:
        by_type[episode.task_type].append(episode)
    return {
        "success": wins / len(episodes),
        "reward": statistics.fmean(episode.reward for episode in episodes),
        "help": help,
        **{f"{kind}_rate": help[kind]["rate"] for kind in BUILT_IN_KINDS},
        "invalid_rate": _share([not step.valid for step in steps]),
        "simulations": help["simulation"]["calls"],
        "forecasts": dict(forecasts),
        "ci95": wilson_interval(wins, len(episodes)),
        "steps": len(steps) / len(episodes),
        "success_by_type": {
            name: _share([e.success for e in group]) for name, group in sorted(by_type.items())
        },
        "reward_by_type": {
            name: statistics.fmean(e.reward for e in group)
            for name, group in sorted(by_type.items())
        },
        "metrics": _mean_metrics(episodes),
        "tokens": statistics.fmean(tokens),
        "counts": {
            name: statistics.fmean(episode.counts.get(name, 0) for episode in episodes)
            for name in sorted({name for episode in episodes for name in episode.counts})
        },
        "attempts": statistics.fmean(1 + len(episode.other_attempts) for episode in episodes),
        "first_attempt_success": _share([e.success and e.attempt == 1 for e in episodes]),
        "intervals": {
            "reward": ratio_interval([episode.reward for episode in episodes], ones),
            "steps": ratio_interval(lengths, ones),
            "tokens": ratio_interval(tokens, ones),
            "knowledge_rate": help["knowledge"]["interval"],
            "invalid_rate": ratio_interval(invalid, lengths),
            "simulation_rate": help["simulation"]["interval"],
        },
    }


def _help(episodes: Sequence[Episode], kind: str) -> dict[str, Any]:
    """The share of steps that used one kind of help, and its calls and their cost an episode."""
    helped = [sum(bool(step.requests(kind)) for step in episode.steps) for episode in episodes]
    lengths = [len(episode.steps) for episode in episodes]
    costs = [call.cost for e in episodes for step in e.steps for call in step.requests(kind)]
    return {
        "rate": sum(helped) / max(sum(lengths), 1),
        "interval": ratio_interval(helped, lengths),
        "calls": len(costs) / len(episodes),
        "cost": sum(costs) / len(episodes),
    }


def kinds_in(episodes: Iterable[Episode]) -> list[str]:
    """The kinds of help that these episodes used."""
    requests = (request for episode in episodes for step in episode.steps for request in step.help)
    return in_order(request.kind for request in requests if request.used)


def help_figure(row: Mapping[str, Any], kind: str, figure: Literal["rate", "calls"]) -> float:
    """A figure for one kind of help from a row of results, which is 0 if its run used none."""
    if "help" in row:
        return row["help"].get(kind, {}).get(figure, 0.0)
    # Format version 1 had only the keys for the built-in kinds.
    rate = row.get(f"{kind}_rate", 0.0)
    calls = row["simulations"] if kind == "simulation" else rate * row["steps"]
    return rate if figure == "rate" else calls


def tokens_in(episode: Episode) -> int:
    return episode.counts.get("tokens_read", 0) + episode.counts.get("tokens_written", 0)


def by_part_and_split(
    episodes: Sequence[Episode], env: Environment
) -> list[tuple[Environment, str, list[Episode]]]:
    """The episodes of each row of results."""
    rows: dict[tuple[str, str], tuple[Environment, str, list[Episode]]] = {}
    for episode in episodes:
        part = env.part_for(episode.task)
        rows.setdefault((part.name, episode.split), (part, episode.split, []))[2].append(episode)
    return list(rows.values())


def compared(episodes: Sequence[Episode], others: Sequence[Episode]) -> dict[str, Any] | None:
    """Compares two runs task by task, where neither met an error. None if there is no such task."""
    theirs = {other.task: other.success for other in scored(others)}
    changes = [e.success - theirs[e.task] for e in scored(episodes) if e.task in theirs]
    if not changes:
        return None
    change = success_change(np.array([changes], float))
    return {
        "helped": changes.count(1),
        "hurt": changes.count(-1),
        "change": change.value,
        "change_interval": [change.low, change.high],
        "p_value": change.p_value,
    }


def order_rates(episodes: Sequence[Episode], env: Environment) -> dict[str, float]:
    """The shares of steps that the environment's own action knowledge, if any, forbids."""
    if not (knowledge := env.action_knowledge()):
        return {}
    verdicts = [verdict for e in scored(episodes) for verdict in judged(e, knowledge, env)]
    return {
        "unknown_action_rate": _share([verdict == "unknown" for verdict in verdicts]),
        "misordered_rate": _share([verdict == "misordered" for verdict in verdicts]),
    }


def judged(episode: Episode, knowledge: ActionKnowledge, env: Environment) -> list[Verdict]:
    if not episode.steps:
        return []
    graph = graph_for(knowledge, env.shown_type(episode.steps[0].observation))
    return graph.judge([step.action for step in episode.steps])


def _mean_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Averages each metric. An episode with none, such as one that never acted, scores 0."""
    names = sorted({name for episode in episodes for name in episode.metrics})
    scores = [episode.metrics or dict.fromkeys(names, 0.0) for episode in episodes]
    return {n: statistics.fmean(own[n] for own in scores if n in own) for n in names}


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags) if flags else 0.0
