"""Results as tables on standard output."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jaxplan.core import hosts

_WIDE_ENOUGH = 400  # A table keeps its own width, and a narrow terminal never cuts a figure.
_FAULTS = (
    *("empty_replies", "cut_replies", "unusable_replies", "unanswered"),
    *("missing_plans", "turns_without_a_path"),
    *("simulated_calls", "replayed_calls", "unanswered_calls", "timed_out_calls"),
)


def say(line: object) -> None:
    """Of several hosts, only the lead prints."""
    if hosts.current().index == 0:
        print(line)


def print_results(runs: Sequence[dict[str, Any]]) -> None:
    rates = {"know": "knowledge_rate", "reflect": "reflection_rate", "invalid": "invalid_rate"}
    if any(run.get("simulations") or "mode" in run for run in runs):
        rates = {"simulate": "simulation_rate"} | rates
    graded = any(abs(run["reward"] - run["success"]) > 1e-9 for run in runs)
    if len({run["env"] for run in runs}) > 1:
        runs = [run | {"split": f"{run['env']} {run['split']}"} for run in runs]
    print_table(
        ("run", "split"),
        (
            *("games", *(["reward"] if graded else []), "won", "95% CI"),
            *(*rates, "steps", "tokens"),
        ),
        (
            [
                *(run["name"], run["split"], str(run["episodes"])),
                *([f"{run['reward']:.3f}"] if graded else []),
                f"{run['success']:.1%}",
                "{:.0%}-{:.0%}".format(*run["ci95"]),
                *(f"{run[rate]:.1%}" for rate in rates.values()),
                f"{run['steps']:.1f}",
                f"{run['tokens']:,.0f}" if run.get("tokens") else "-",
            ]
            for run in sorted(runs, key=lambda run: run["split"])
        ),
    )
    for run in runs if graded else ():
        if len(by_type := run.get("reward_by_type", {})) > 1:
            types = (
                f"{name} {reward:.3f}, {run['success_by_type'][name]:.1%}"
                for name, reward in by_type.items()
            )
            say(f"{run['name']}, {run['split']}, reward and won by type: {'; '.join(types)}")
    for games in dict.fromkeys(run["games"] for run in runs):
        say(f"Games: {games}")
    roles = ("rethink", "writer", "selector")
    described = (", ".join(f"{role} {run[role]}" for role in roles if role in run) for run in runs)
    for parts in filter(None, dict.fromkeys(described)):
        say(f"KnowSelf's parts: {parts}")
    for run in runs:
        if remarks := "; ".join(_remarks(run)):
            say(f"{run['name']}, {run['split']}: {remarks}")


def _remarks(run: dict[str, Any]) -> Iterator[str]:
    """What went wrong, and the evidence that a method's mechanism acted."""
    for ending, cause in (("error", "an error"), ("context_limit", "a full context")):
        if count := run["endings"].get(ending):
            yield f"{count} lost to {cause}"
    if run.get("attempts", 1) > 1:
        first = run["first_attempt_success"]
        yield f"{run['attempts']:.2f} attempts a game, and {first:.1%} won at the first"
    if "search_score" in run:
        yield f"node {run['node']}, after {run['rollouts']:,} rollouts"
    if "pass_rate" in run.get("metrics", {}):
        yield f"pass rate {run['metrics']['pass_rate']:.1%}, model-labelled"
    if run.get("win_rate") is not None:
        yield f"win rate {run['win_rate']:.1%}, model-labelled"
    unjudged = round(run.get("metrics", {}).get("unjudged", 0) * run["episodes"])
    for count, kind in ((unjudged, "answers"), (run.get("uncompared"), "pairs")):
        if count:
            yield f"{count} {kind} got no verdict"
    totals = {name: round(mean * run["episodes"]) for name, mean in run.get("counts", {}).items()}
    if "lookups" in totals:
        yield (
            f"{totals['retrieved']} of {totals['lookups']} lookups found states, and "
            f"{totals.get('steered', 0)} changed the action"
        )
    yield from _foresight_remarks(run)
    for name in _FAULTS:
        if totals.get(name):
            yield f"{totals[name]} {name.replace('_', ' ')}"
    if run["name"].startswith("knowagent") and "misordered_rate" in run:
        yield f"{run['misordered_rate']:.1%} of actions misordered"


def _foresight_remarks(run: dict[str, Any]) -> Iterator[str]:
    for other, pairs in run.get("against", {}).items():
        yield (
            f"{pairs['change']:+.1%} on {other} (helped {pairs['helped']}, hurt {pairs['hurt']}, "
            f"p={pairs['p_value']:.2g})"
        )
    for fault in ("malformed", "failed", "refused"):
        if count := run.get("forecasts", {}).get(fault):
            yield f"{count} of {sum(run['forecasts'].values())} simulations {fault}"
    if causes := run.get("causes"):
        counts = ", ".join(f"{cause} {count}" for cause, count in sorted(causes.items()))
        yield f"lost to {counts} ({run['causes_by']})"


def print_lens(rows: Sequence[dict[str, Any]]) -> None:
    print_table(
        ("position", "choice", "situation"),
        ("steps", *(f"layer {layer}" for layer in range(1, len(rows[0]["mean"]) + 1))),
        (
            [
                *(row["position"], row["choice"], row["situation"], str(row["steps"])),
                *(f"{mean:.3f}" for mean in row["mean"]),
            ]
            for row in sorted(rows, key=lambda row: (row["position"] != "opening", row["choice"]))
        ),
    )


def print_table(
    names: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    table = Table(
        *names, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0)
    )
    for heading in figures:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*row)
    Console(width=_WIDE_ENOUGH, markup=False, quiet=hosts.current().index > 0).print(table)
