"""A stage that comes out the same in two cells of a study runs in one, and is copied."""

from collections.abc import Sequence

from jaxplan.core import files, hosts
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.identity import Identity, identity_of
from jaxplan.pipeline.stages import Stage, is_done, needed_for
from jaxplan.pipeline.workdir import Workdir


def is_shared(stage: Stage, stages: Sequence[Stage], own: Identity, other: Identity) -> bool:
    """Whether that one of the `stages` comes out the same in both runs."""
    read, claimed = _keys(needed_for([stage.name], stages)), _keys(stages)
    differing = (key for key in own if own[key] != other[key])
    return (
        bool(stage.when and stage.makes)
        and own.keys() == other.keys()
        and not any(key.startswith(read) or not key.startswith(claimed) for key in differing)
    )


def lends(
    stage: Stage, stages: Sequence[Stage], config: Config, lender: Workdir, borrower: Workdir
) -> bool:
    """Whether the lender has finished a stage that the borrower can copy.

    Accelerators don't repeat a run bit for bit, so both must have the very same earlier stages.
    """
    if not (is_done(stage, lender) and lender.has_files_of(stage.name)):
        return False
    earlier = [each.name for each in needed_for([stage.name], stages)[:-1]]
    own, other = (identity_of(workdir.description(), config) for workdir in (borrower, lender))
    same_start = all(lender.marker(name) == borrower.marker(name) for name in earlier)
    return same_start and is_shared(stage, stages, own, other)


def copy_stage(stage: Stage, lender: Workdir, borrower: Workdir) -> None:
    def copy_files() -> None:
        for path in lender.matching(stage.makes):
            files.copy(lender.path / path, borrower.path / path)

    hosts.on_lead(copy_files)
    if steps := [row for row in lender.metrics() if row["stage"] == stage.name]:
        others = [row for row in borrower.metrics() if row["stage"] != stage.name]
        files.write_jsonl(borrower.metrics_file, others + steps)
    if rows := [row for row in lender.results() if row["name"] in stage.runs]:
        borrower.record(rows)
    borrower.mark_finished(stage.name, lender.marker(stage.name) or {})


def _keys(stages: Sequence[Stage]) -> tuple[str, ...]:
    return tuple(f"config.{key}" for stage in stages for key in stage.reads)
