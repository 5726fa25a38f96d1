"""Results as tables on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jaxplan.analysis.columns import Column, figure_columns
from jaxplan.analysis.notes import is_graded, notes_on, split_of
from jaxplan.core import hosts
from jaxplan.core.help import in_order
from jaxplan.core.terminal import printable
from jaxplan.rollout.metrics import help_figure

_WIDE_ENOUGH = 400  # A table keeps its own width, and a narrow terminal never cuts a figure.
_VERBS = {"simulation": "simulate", "knowledge": "know", "reflection": "reflect"}


def say(line: object) -> None:
    """Prints a line. Of several hosts, only the first does."""
    if hosts.current().index == 0:
        print(printable(str(line)))


def print_results(runs: Sequence[dict[str, Any]], columns: Sequence[Column] = ()) -> None:
    """Prints rows of `results.json` as a table, with a method's `columns`, and the notes."""
    forms = {"reward": "{reward:.3f}"} if is_graded(runs) else {}
    forms |= {"won": "{success:.1%}", "95% CI": "{ci95[0]:.0%}-{ci95[1]:.0%}"}
    kinds = _kinds_to_show(runs)
    headings = ["games", "errors", *forms, *(_VERBS.get(kind, kind) for kind in kinds)]
    headings += ["invalid", "steps", "tokens"]
    added = figure_columns(columns, runs, taken=("run", "split", *headings))

    def cells(run: dict[str, Any]) -> list[str]:
        figures = [str(run["episodes"]), str(run["errors"])]
        if run["episodes"] > run["errors"]:
            figures += (form.format(**run) for form in forms.values())
            figures += (f"{help_figure(run, kind, 'rate'):.1%}" for kind in kinds)
            figures += [f"{run['invalid_rate']:.1%}", f"{run['steps']:.1f}"]
            figures += [f"{run['tokens']:,.0f}" if run.get("tokens") else "-"]
        figures += ["-"] * (len(headings) - len(figures))
        own = ("-" if (v := c.value(run)) is None else format(v, c.format) for c in added.values())
        return [run["name"], split_of(run, runs), *figures, *own]

    rows = sorted(map(cells, runs), key=lambda row: row[1])
    print_table(("run", "split"), (*headings, *added), rows)
    for note in notes_on(runs, columns):
        say(note)


def _kinds_to_show(runs: Sequence[dict[str, Any]]) -> list[str]:
    """The kinds of help that get a column. A world model on offer gets one even if unused."""
    kinds = {"knowledge", "reflection", *(kind for run in runs for kind in run.get("help", ()))}
    simulates = any(run.get("simulations") or "mode" in run for run in runs)
    return in_order(kinds | {"simulation"} if simulates else kinds - {"simulation"})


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
        table.add_row(*map(printable, row))
    is_quiet = hosts.current().index > 0
    Console(width=_WIDE_ENOUGH, markup=False, emoji=False, quiet=is_quiet).print(table)
