"""Fills the report's template."""

import base64
import gzip
import hashlib
import importlib.resources
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2

from jaxplan.analysis import plots
from jaxplan.analysis.results import Findings, Series, by_setting, kinds_of_help, series_in
from jaxplan.analysis.tables import Table
from jaxplan.core import images
from jaxplan.core.help import in_order
from jaxplan.core.records import Episode, Step
from jaxplan.rollout.metrics import kinds_in

# The page unpacks only the bundle of the episode that is opened, which is what keeps it quick.
_BUNDLE = 50


def html(findings: Sequence[Findings], tables: Sequence[Table]) -> str:
    index, bundles = _packed(findings)
    script = _resource("browser.js")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.from_string(_resource("page.html")).render(
        title=", ".join(by_setting(findings)),
        tables=tables,
        galleries={
            "Success against the rate of help": list(_budgets(findings)),
            "Training curves": list(_curves(findings)),
            **_stored_pictures(findings),
        },
        index=index,
        bundles=bundles,
        style=_resource("style.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _budgets(findings: Sequence[Findings]) -> Iterator[tuple[str, str]]:
    def label(each: Series) -> str:
        return f"{each.label} (errors: {each.errors})" if each.errors else each.label

    played = (each for each in series_in(findings) if each.tasks)
    for name, (*own,) in itertools.groupby(played, lambda s: f"{s.env} {s.split}"):
        for kind in kinds_of_help(own):
            points = {label(each): (each.rate(kind).value, each.success()) for each in own}
            if len({rate for rate, _ in points.values()}) > 1:
                yield f"{name}: {kind}", _base64(plots.png(plots.budget_figure(points, kind)))


def _curves(findings: Sequence[Findings]) -> Iterator[tuple[str, str]]:
    for setting, own in by_setting(findings).items():
        if logs := {each.seed: each.metrics for each in own if each.metrics}:
            yield setting, _base64(plots.png(plots.loss_figure(logs)))


def _stored_pictures(findings: Sequence[Findings]) -> dict[str, list[tuple[str, str]]]:
    galleries: dict[str, list[tuple[str, str]]] = {"Layer lens": [], "Other plots": []}
    for each in findings:
        for name, picture in each.pictures.items():
            gallery = galleries["Layer lens" if name.startswith("lens/") else "Other plots"]
            gallery.append((f"{each.setting}, seed {each.seed}: {name}", _base64(picture)))
    return galleries


def _packed(findings: Sequence[Findings]) -> tuple[dict[str, Any], list[str]]:
    """What the list filters by, and the episodes' texts in compressed bundles."""
    runs, rows, episodes = list[str](), list[list[Any]](), list[Episode]()
    for each in findings:
        for run, own in each.episodes.items():
            rows += [[len(runs), *_listed(episode)] for episode in own]
            runs.append(f"{each.setting}/{run}, seed {each.seed}")
            episodes += own
    bundles = (
        json.dumps([_shown(episode) for episode in episodes[start : start + _BUNDLE]])
        for start in range(0, len(episodes), _BUNDLE)
    )
    packed = [_base64(gzip.compress(bundle.encode(), 6, mtime=0)) for bundle in bundles]
    return {"runs": runs, "rows": rows, "bundle": _BUNDLE}, packed


def _listed(episode: Episode) -> list[Any]:
    lost = "lost" if episode.ending == "done" else episode.ending.replace("_", " ")
    return [
        *(f"{episode.env} {episode.split}", episode.task_type, episode.task),
        *("won" if episode.success else lost, len(episode.steps), kinds_in([episode])),
    ]


def _shown(episode: Episode) -> dict[str, Any]:
    return {
        "instruction": episode.instruction,
        "steps": list(map(_step, episode.steps)),
        "last": images.split(episode.last_observation),
        "error": episode.error,
    }


def _step(step: Step) -> dict[str, Any]:
    return {
        "seen": images.split(step.observation),
        "kinds": in_order(request.kind for request in step.help if request.used),
        "asked": [[each.text, images.split(each.reply)] for each in step.consultations],
        "help": [[r.kind, r.query, images.split(r.answer or "")] for r in step.own_help],
        "reasoning": step.reasoning,
        "text": step.text,
        "calls": [f"{call.name} {json.dumps(call.arguments)}" for call in step.tool_calls],
        "valid": step.valid,
    }


def _resource(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text("utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
