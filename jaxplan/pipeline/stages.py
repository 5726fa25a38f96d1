"""A stage is declared once. What to run on resuming, and what a study shares, follow from that."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Self

from jaxplan.core import usage
from jaxplan.core.errors import InputError, UnfinishedError, require_known
from jaxplan.core.progress import logger, noting_warnings
from jaxplan.core.signals import stop_if_signalled
from jaxplan.pipeline.workdir import MOST_WARNINGS, Workdir


class ErrorsInResultsError(UnfinishedError):
    """Every stage has run, but some episodes of the tests ended as errors."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """One step of a recipe, which a workdir remembers once it has finished.

    `after` names the stages whose work it reads. By default those are all the earlier ones.
    `reads` has prefixes of the config keys that matter to no stage but it and those after it. A
    key that no stage claims counts as read by all. `makes` has patterns for the files that it
    writes in the workdir, and a stage with none is never shared. It runs only `when` that is true.
    """

    name: str
    run: Callable[[], object]
    _: dataclasses.KW_ONLY
    after: Sequence[str] | None = None
    reads: Sequence[str] = ()
    makes: Sequence[str] = ()
    when: object = True

    @classmethod
    def training(
        cls, name: str, run: Callable[[], object], *, makes: Sequence[str] = (), **more: Any
    ) -> Self:
        """A stage that trains the checkpoint of its own name."""
        own = (f"checkpoints/{name}", f"tensorboard/{name}", f"data/{name}_reference*.jsonl")
        return cls(name, run, makes=(*own, *makes), **more)

    @classmethod
    def evaluation(
        cls, name: str, run: Callable[[], object], *, makes: Sequence[str] = (), **more: Any
    ) -> Self:
        """The stage `eval_<name>`, which plays the run of that name."""
        return cls(f"eval_{name}", run, makes=(f"episodes/{name}.jsonl", *makes), **more)

    @property
    def runs(self) -> list[str]:
        """The runs that it plays, each of which has rows in `results.json`."""
        played = (path for path in self.makes if path.startswith("episodes/"))
        return [path.removeprefix("episodes/").removesuffix(".jsonl") for path in played]

    @property
    def trains(self) -> bool:
        return f"checkpoints/{self.name}" in self.makes


def needed_for(targets: Iterable[str], stages: Sequence[Stage]) -> list[Stage]:
    """The targets, and all the stages that they rest on, in their order."""
    needed = set(targets)
    for place, stage in reversed(list(enumerate(stages))):
        if stage.name in needed:
            earlier = (each.name for each in stages[:place])
            needed.update(earlier if stage.after is None else stage.after)
    return [stage for stage in stages if stage.name in needed]


def wanted(targets: Sequence[str], stages: Sequence[Stage]) -> list[Stage]:
    """What the targets need, or with none all the stages."""
    return needed_for(targets, stages) if targets else list(stages)


def check_stages(stages: Sequence[Stage], keys: Collection[str]) -> None:
    """Refuses a mistaken declaration, which would make a study share what it must not."""
    earlier: list[str] = []
    for stage in stages:
        if stage.name in earlier:
            raise InputError(f"Two stages are named {stage.name}. Give each its own name.")
        if any(isinstance(part, str) for part in (stage.after, stage.reads, stage.makes)):
            raise InputError(f"The stage {stage.name} needs lists as after, reads and makes.")
        for name in stage.after or ():
            require_known(f"stage before {stage.name}:", name, earlier)
        for start in stage.reads:
            if not any(key.startswith(start) for key in keys):
                require_known(f"config key for the stage {stage.name}:", start, keys)
        earlier.append(stage.name)


def is_done(stage: Stage, workdir: Workdir) -> bool:
    """Whether it has finished, with no more errors than it was allowed then."""
    allowed = (workdir.marker(stage.name) or {}).get("max_errors", 0)
    return workdir.finished(stage.name) and not workdir.failed_runs(stage.runs, allowed)


def run_stages(stages: Sequence[Stage], workdir: Workdir, max_errors: int = 0) -> None:
    """Runs each stage that is not done, and raises if errors are left in a test."""
    active = [stage for stage in stages if stage.when]
    _outdate(stages, workdir, max_errors)
    left = {stage.name for stage in active if not is_done(stage, workdir)}
    for stage in needed_for(left, stages):  # A deleted file is made again only if it is needed.
        if not (stage.trains or workdir.has_files_of(stage.name)):
            left.add(stage.name)
    for number, stage in enumerate(active, 1):
        stop_if_signalled()
        is_due = stage.name in left
        logger.info(f"[{number}/{len(active)}] {stage.name}{'' if is_due else ': done before'}")
        if is_due:
            _run(stage, workdir, max_errors)
    if runs := workdir.failed_runs([run for stage in active for run in stage.runs], max_errors):
        raise ErrorsInResultsError(str(workdir.unplayed(runs)))


def _outdate(stages: Sequence[Stage], workdir: Workdir, max_errors: int) -> None:
    """Errors are about to be played again, so the results that rest on them must be made again.

    Checkpoints stay, and so does the data that they were trained on.
    """
    failed = {stage.name for stage in stages if workdir.failed_runs(stage.runs, max_errors)}
    for_training = needed_for((stage.name for stage in stages if stage.trains), stages)
    for stage in (stage for stage in stages if stage.runs or stage not in for_training):
        rests_on_errors = failed & {each.name for each in needed_for([stage.name], stages)}
        if rests_on_errors and (marker := workdir.marker(stage.name)):
            workdir.mark_finished(stage.name, marker | {"outdated": True})


def _run(stage: Stage, workdir: Workdir, max_errors: int) -> None:
    """Runs a stage and stores its marker. A test that is played again adds to its earlier cost."""
    before = (stage.runs and workdir.marker(stage.name)) or {}
    started = time.monotonic()
    with usage.counting() as counts, noting_warnings() as warnings:
        stage.run()
    counts.update(before.get("counts", {}))
    marker = {
        "seconds": round(before.get("seconds", 0) + time.monotonic() - started, 1),
        "counts": dict(counts),
        "trained": workdir.checkpoint(stage.name).exists(),
        "made": workdir.matching(stage.makes),
        "warnings": list(dict.fromkeys(before.get("warnings", []) + warnings))[:MOST_WARNINGS],
        "max_errors": max_errors,
    }
    workdir.mark_finished(stage.name, marker)
