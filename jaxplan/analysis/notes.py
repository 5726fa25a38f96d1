"""What a reader must know beside a table of results. The terminal and the report both show it."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxplan.analysis.columns import Column

_FAULTS = (
    *("empty_replies", "cut_replies", "unusable_replies", "unanswered"),
    *("simulated_calls", "replayed_calls", "unanswered_calls", "timed_out_calls"),
)


def is_graded(runs: Sequence[dict[str, Any]]) -> bool:
    """Whether rewards say more than success does."""
    return any(abs((run.get("reward") or 0) - (run.get("success") or 0)) > 1e-9 for run in runs)


def split_of(run: dict[str, Any], runs: Sequence[dict[str, Any]]) -> str:
    """Names a run's split, with its environment if the runs have several."""
    is_mixed = any(other["env"] != run["env"] for other in runs)
    return f"{run['env']} {run['split']}" if is_mixed else run["split"]


def notes_on(runs: Sequence[dict[str, Any]], columns: Sequence[Column] = ()) -> list[str]:
    """A line for each thing that there is to say of these rows of `results.json`."""
    named = [(f"{run['name']}, {split_of(run, runs)}", run) for run in runs]
    notes = []
    for name, run in named if is_graded(runs) else ():
        if len(by_type := run.get("reward_by_type", {})) > 1:
            types = (
                f"{kind} {reward:.3f}, {run['success_by_type'][kind]:.1%}"
                for kind, reward in by_type.items()
            )
            notes.append(f"{name}, reward and won by type: {'; '.join(types)}")
    notes += (f"Games: {run['games']}" for run in runs if "games" in run)
    notes += _text_columns(runs, columns)
    notes += (f"{name}: {said}" for name, run in named if (said := "; ".join(_remarks(run))))
    return list(dict.fromkeys(notes))


def _text_columns(runs: Sequence[dict[str, Any]], columns: Sequence[Column]) -> Iterator[str]:
    """One line for all the runs that have the same values."""
    names: dict[str, dict[str, None]] = {}
    for run in runs:
        values = {each.name: each.value(run) for each in columns if not each.format}
        if said := ", ".join(f"{k} {v}" for k, v in values.items() if v is not None):
            names.setdefault(said, {})[run["name"]] = None
    return (f"{', '.join(own)}: {said}" for said, own in names.items())


def _remarks(run: dict[str, Any]) -> Iterator[str]:
    """What went wrong, and what limits the figures' meaning."""
    played = run.get("episodes", 0) - run["errors"]
    if run["errors"]:
        rest = f"the figures are of the other {played}" if played else "there are no figures"
        yield f"{run['errors']} ended in an error, so {rest}"
    if run.get("tuning"):
        yield "settings were chosen on this run, so it is no test"
    if count := run.get("endings", {}).get("context_limit"):
        yield f"{count} lost to a full context"
    if (run.get("attempts") or 1) > 1:
        first = run["first_attempt_success"]
        yield f"{run['attempts']:.2f} attempts a game, and {first:.1%} won at the first"
    if "pass_rate" in run.get("metrics", {}):
        yield f"pass rate {run['metrics']['pass_rate']:.1%}, model-labelled"
    if run.get("win_rate") is not None:
        yield f"win rate {run['win_rate']:.1%}, model-labelled"
    unjudged = round(run.get("metrics", {}).get("unjudged", 0) * played)
    for count, kind in ((unjudged, "answers"), (run.get("uncompared"), "pairs")):
        if count:
            yield f"{count} {kind} got no verdict"
    for other, pairs in run.get("against", {}).items():
        yield (
            f"{pairs['change']:+.1%} on {other} (helped {pairs['helped']}, hurt {pairs['hurt']}, "
            f"p={pairs['p_value']:.3g})"
        )
    for fault in ("malformed", "failed", "refused"):
        if count := run.get("forecasts", {}).get(fault):
            yield f"{count} of {sum(run['forecasts'].values())} simulations {fault}"
    if causes := run.get("causes"):
        counts = ", ".join(f"{cause} {count}" for cause, count in sorted(causes.items()))
        yield f"lost to {counts} ({run['causes_by']})"
    for name in _FAULTS:
        if total := round(run.get("counts", {}).get(name, 0) * played):
            yield f"{total} {name.replace('_', ' ')}"
