"""Whether the agent asks for a fact, against how often training needed that fact."""

import collections
import math
from collections.abc import Callable, Iterable, Sequence

from jaxplan.analysis.plots import png
from jaxplan.core import files, turns
from jaxplan.core.protocols import LanguageModel
from jaxplan.core.rows import Row
from jaxplan.methods.knowself.plots import exposure_figure
from jaxplan.methods.knowself.probe import Case, ProbedEpisode
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.limits import Limits


def write_exposure(
    workdir: Workdir,
    held_out: Iterable[ProbedEpisode],
    runs: Sequence[str],
    make_engine: Callable[[str], LanguageModel],
    limits: Limits,
) -> None:
    """Writes `plots/exposure.json` and its picture, if the expert has queries.

    An episode in which a known fact has changed says nothing of exposure, and is left out.
    """
    unchanged = (e for e in held_out if all(label.advice.query is not None for label in e.labels))
    if not (cases := [c for e in unchanged for c in e.new_cases() if c.label.advice.query]):
        return
    trained = (row for name in ("warm", "expert") for row in workdir.read_data(name))
    met = collections.Counter(query for row in trained for query in row["queries"])
    steps: list[Row] = [
        {"query": label.advice.query, "met": met[label.advice.query], "asks": {}}
        for _, label in cases
    ]
    for run in runs:
        engine = make_engine(run)

        async def asks(case: Case, engine: LanguageModel = engine) -> Row:
            (asking,) = await engine.score(case.history, [turns.KNOWLEDGE])
            return {"asks": math.exp(asking) > 0.5}

        for step, row in zip(steps, run_jobs(asks, cases, label=run, limits=limits), strict=True):
            step["asks"][run] = row["asks"]
    files.write_json(workdir.plots / "exposure.json", {"steps": steps})
    files.write_bytes(workdir.plots / "exposure.png", png(exposure_figure(steps)))
