"""Reads workdirs for a report, and writes it."""

import collections
from collections.abc import Sequence

from etils import epath

from jaxplan.analysis.columns import Column, stored_columns
from jaxplan.analysis.report import page
from jaxplan.analysis.results import Findings, series_in
from jaxplan.analysis.summary import summary
from jaxplan.analysis.tables import EXPORTS, Table
from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.identity import Identity, differing, identity_of
from jaxplan.pipeline.registry import Registry
from jaxplan.pipeline.studies.folder import studies_at
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.episodes import read_episodes

_PICTURES = ("lens/*.png", "plots/*.png", "searches/*.png")


def write_report(findings: Sequence[Findings], tables: Sequence[Table], out: epath.Path) -> None:
    """The page, and each table in each format in the folder `tables_beside` it."""
    texts = {out: page.html(findings, tables)}
    for table in tables:
        for suffix, export in EXPORTS.items():
            texts[tables_beside(out) / f"{table.name}.{suffix}"] = export(table)
    for path, text in texts.items():
        files.write_bytes(path, text.encode(errors="backslashreplace"))


def tables_beside(report: epath.Path) -> epath.Path:
    return report.with_name(f"{report.stem}_tables")


def read_findings(paths: Sequence[epath.PathLike], registry: Registry) -> list[Findings]:
    """Reads workdirs and studies. Those that differ only in their seed take the first's name."""
    named: list[tuple[str, Workdir]] = []
    settings: dict[str, Identity] = {}
    studies = {path: studies_at(path) for path in map(files.absolute, paths)}
    names = [study.path.name for own in studies.values() for study in own]
    for path, own in studies.items():
        for study in own:
            name = study.path.name if names.count(study.path.name) == 1 else str(study.path)
            named += [(f"{name}/" * (len(names) > 1) + cell, each) for cell, each in study.begun()]
        if own:
            continue
        workdir = Workdir(path)
        identity = _setting_of(workdir, registry)
        alike = (name for name, other in settings.items() if not differing(identity, other))
        is_taken = path.name in {setting for setting, _ in named}
        name = next(alike, str(path) if is_taken else path.name)
        settings[name] = identity | settings.get(name, {})
        named.append((name, workdir))
    findings = [_findings(setting, workdir, registry) for setting, workdir in named]
    _require_distinct(findings, [workdir for _, workdir in named])
    if not any(each.episodes or each.metrics for each in findings):
        raise InputError("Nothing has been trained or played there yet, so there is no report.")
    return findings


def summaries(paths: Sequence[epath.PathLike], findings: Sequence[Findings]) -> list[Table]:
    """The main table of a study that has one, if the report is on that study alone."""
    studies = [study for path in paths for study in studies_at(path)]
    if len(studies) != 1 or not (headlines := studies[0].headlines()):
        return []
    return [summary(studies[0].path.name, headlines, series_in(findings))]


def columns_of(workdir: Workdir, registry: Registry) -> Sequence[Column]:
    """Format version 1 stored no columns, so its workdirs get those of their built-in method."""
    if "columns" in (stored := workdir.description()):
        return stored_columns(stored["columns"], workdir.config_file)
    name = stored["config"].get("recipe") or stored["command"].get("method", "")
    return registry.built_in(name).columns


def _setting_of(workdir: Workdir, registry: Registry) -> Identity:
    """What the seeds of one setting have in common. A model is told by its hash, not its path."""
    stored = workdir.description()
    recipe = stored["config"].get("recipe", "")
    is_built_in = recipe in registry.built_in(recipe).recipes  # A report runs no user's code.
    config = registry.typed({"recipe": recipe}) if is_built_in else Config()
    return identity_of(stored, config) | {"config.seed": None, "config.model.source": None}


def _findings(setting: str, workdir: Workdir, registry: Registry) -> Findings:
    description, awareness = workdir.description(), workdir.awareness_file
    # The first run is the one that the others are tested against.
    rows = sorted(workdir.results(), key=lambda row: bool(row.get("tuning")))
    runs = dict.fromkeys(row["name"] for row in rows)
    logger.info(f"  reading {workdir.path}")
    return Findings(
        setting=setting,
        seed=description["config"]["seed"],
        episodes={run: read_episodes(workdir.episodes(run)) for run in runs},
        results=rows,
        warnings=description.get("warnings", ()),
        metrics=workdir.metrics(),
        awareness=files.read_json(awareness)["rows"] if awareness.exists() else [],
        stages=workdir.markers(),
        pictures={
            f"{path.parent.name}/{path.name}": path.read_bytes()
            for pattern in _PICTURES
            for path in sorted(workdir.path.glob(pattern))
        },
        devices=description["devices"],
        columns=columns_of(workdir, registry),
    )


def _require_distinct(findings: Sequence[Findings], workdirs: Sequence[Workdir]) -> None:
    """A repeat would count as a second seed, and narrow the intervals."""
    paths = collections.defaultdict(list)
    for each, workdir in zip(findings, workdirs, strict=True):
        paths[each.setting, each.seed].append(workdir.path)
    for (setting, seed), (first, *others) in paths.items():
        if others:
            raise InputError(f"{first} and {others[0]} are both {setting}, seed {seed}. Give one.")
