"""The commands that work on many runs."""

import argparse
from collections.abc import Sequence

from etils import epath

from jaxplan.analysis import results
from jaxplan.cli import tables
from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.methods import REGISTRY
from jaxplan.pipeline import reporting
from jaxplan.pipeline.stages import ErrorsInResultsError
from jaxplan.pipeline.studies.cells import cells_of
from jaxplan.pipeline.studies.study import Study


def grid_of(arguments: argparse.Namespace) -> Study:
    if not all(seed.isdecimal() for seed in arguments.seeds.split(",")):
        raise InputError(f"--seeds must be whole numbers, as in 0,1,2, not {arguments.seeds!r}.")
    seeds = list(map(int, arguments.seeds.split(",")))
    grid = cells_of(REGISTRY, arguments.name, arguments.recipe, seeds, arguments.overrides)
    return Study(REGISTRY, arguments.name, arguments.workdir, grid)


def study(arguments: argparse.Namespace) -> None:
    opened = grid_of(arguments)
    cells = opened.chosen(arguments.cell)
    if arguments.launch:
        for cell in opened.launch(cells, arguments.launch, _repeated(arguments)):
            tables.say(f"Waits for a stage that it shares: {cell}")
    elif not arguments.list:
        try:
            opened.run(cells, arguments.data_dir)
        except ErrorsInResultsError:
            if not arguments.cell:
                _report([opened.folder.path], opened.folder.path / "report.html", None)
            raise
    if arguments.list:
        for cell in cells:
            tables.say(f"{cell}: {'finished' if opened.is_finished(cell) else 'to do'}")
    elif left := sum(not opened.is_finished(cell) for cell in cells):
        tables.say(f"{left} cells are unfinished. Repeat the command when the jobs have ended.")
    elif not arguments.cell:
        _report([opened.folder.path], opened.folder.path / "report.html", None)


def report(arguments: argparse.Namespace) -> None:
    if not arguments.out.lower().endswith(".html"):
        raise InputError(f"--out must end in .html, and is {arguments.out}.")
    _report(arguments.workdirs, files.absolute(arguments.out), arguments.against)


def _report(paths: Sequence[epath.PathLike], out: epath.Path, against: str | None) -> None:
    findings = reporting.read_findings(paths, REGISTRY)
    main = reporting.summaries(paths, findings)
    made = [*main, *results.tables(findings, against)]
    reporting.write_report(findings, made, out)
    for table in main or (table for table in made if table.name in ("results", "paired")):
        headings, *rows = table.texts()
        figures = [column for column in headings if column in table.formats]
        tables.print_table(headings[: len(headings) - len(figures)], figures, rows)
        tables.say("")
    for table in (table for table in made if table.name == "notes"):
        for setting, seeds, note in table.texts()[1:]:
            tables.say(f"{setting}, seed {seeds}: {note}" if len(findings) > 1 else note)
    tables.say(f"Report: {out}\nTables: {reporting.tables_beside(out)}")


def _repeated(arguments: argparse.Namespace) -> list[str]:
    """What a launched job needs in order to see the same study."""
    return [
        *("study", arguments.name, "--workdir", arguments.workdir, "--recipe", arguments.recipe),
        *(["--data-dir", arguments.data_dir] if arguments.data_dir else []),
        *(f"--config.{key}={value}" for key, value in arguments.overrides.items()),
    ]
