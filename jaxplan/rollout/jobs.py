"""Runs many async jobs at once, and keeps what is finished in case the process is killed.

A job that meets a fault outside the agent gives no row, so the next command runs it again.
"""

import asyncio
import collections
import contextlib
import itertools
import textwrap
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from etils import epath

from jaxplan.core import files, hosts, overlap
from jaxplan.core.errors import OutsideFaultError, UnfinishedError
from jaxplan.core.progress import Progress, Saver, logger
from jaxplan.core.rows import Row
from jaxplan.core.signals import stop_if_signalled
from jaxplan.core.waiting import wait_for
from jaxplan.rollout.limits import DEFAULT_LIMITS, Limits

Item = TypeVar("Item")
Part = TypeVar("Part")
Job = Callable[[Item], Awaitable[Row]]

_SECONDS_BETWEEN_SAVES, _SECONDS_OF_SILENCE = 15, 60
_FAULTS_OF_AN_OUTAGE, _MOST_STARTS, _CAUSES_SHOWN, _CAUSE_LENGTH = 32, 3, 3, 400


class StartAgainError(OutsideFaultError):
    """The cause has been put right, so the job can start again at once."""


def run_jobs(
    job: Job[Item],
    items: Sequence[Item],
    *,
    label: str,
    limits: Limits = DEFAULT_LIMITS,
    path: epath.Path | None = None,
) -> list[Row]:
    """Each item's row, in order. They are stored at `path`, and no stored row is made again.

    The hosts share out the items, and each gets all the rows. A job returns an empty row to leave
    its item out. If more items meet an outside fault than `max_errors`, it raises at the end.
    """
    if path and path.exists():
        return files.read_jsonl(path)
    rows, faults = try_jobs(job, items, {}, label=label, limits=limits, path=path)
    if faults:
        causes = [_with_its_task(str(fault), items[index]) for index, fault in faults.items()]
        what = f"{len(faults)} of {len(items)} {label}"
        if not rows or len(faults) > limits.max_errors:
            raise unfinished(what, causes, len(faults) if rows else None)
        logger.warning(f"eval.max_errors let {what} be left out as errors.{_listed(causes)}")
    return store_rows(rows, path)


def gathered(
    play: Callable[[Item], Iterable[Part]], items: Sequence[Item], label: str, limits: Limits
) -> list[Part]:
    """All that plain code yields for each item in turn, with faults handled as in `run_jobs`."""

    async def job(item: Item) -> Row:
        return {"parts": list(play(item))}

    rows = run_jobs(job, items, label=label, limits=limits.one_at_a_time())
    return [part for row in rows for part in row["parts"]]


def unfinished(what: str, causes: Sequence[str], max_errors: int | None) -> UnfinishedError:
    """The error that says what failed, and which `max_errors`, if any, lets the run go on."""
    advice = "Repeat the command, and it will try only those again."
    if max_errors:
        advice += f" If they fail for good, add --config.eval.max_errors={max_errors} to go on."
    return UnfinishedError(f"{what} met a fault outside the agent.{_listed(causes)}\n{advice}")


def store_rows(rows: Mapping[int, Row], path: epath.Path | None) -> list[Row]:
    """Writes the rows of `try_jobs` in order, and removes the partial files that it saved."""
    ordered = [row for _, row in sorted(rows.items()) if row]
    if path:
        files.write_jsonl(path, ordered)
        hosts.on_lead(lambda: [file.unlink() for file in _partial_files(path)])
    return ordered


def try_jobs(
    job: Job[Item],
    items: Sequence[Item],
    done: Mapping[int, Row],
    *,
    label: str,
    limits: Limits,
    path: epath.Path | None,
) -> tuple[dict[int, Row], dict[int, OutsideFaultError]]:
    """By its index, each item's row or its fault. Those that are `done` or saved are not run.

    Once many neighbours have all failed, that is taken for an outage, and no more are started.
    """
    saved, are_led = hosts.on_lead(lambda: (_saved_rows(path), hosts.are_led()))
    host, rows, faults = hosts.current(), {**done, **saved}, dict[int, OutsideFaultError]()
    own = [index for index in range(len(items)) if index not in rows]
    if are_led:  # The other hosts lend their devices to host 0's model, so they can't train.
        overlap.finish()
        own = [] if host.index else own
    else:
        own = own[host.index :: host.count]
    partial = path and path.with_name(f"{path.name}.partial{host.index or ''}")
    progress = Progress(label, len(rows) + len(own), len(rows))
    outage = max(_FAULTS_OF_AN_OUTAGE, limits.max_errors + 1)

    def save() -> None:
        if partial and rows:
            files.write_jsonl(partial, ({"index": n, "row": row} for n, row in rows.items()))

    pending, saver = collections.deque(enumerate(own)), Saver(save, _SECONDS_BETWEEN_SAVES)

    def give_up_in_an_outage(place: int) -> None:
        # By their places in line: a failure often ends sooner than a success that began with it.
        sides = own[max(0, place - outage) : place][::-1], own[place : place + outage]
        streak = sum(len([*itertools.takewhile(faults.__contains__, side)]) for side in sides)
        if streak >= outage:
            untried = OutsideFaultError(f"Not tried, because {outage} in a row had failed.")
            faults.update((index, untried) for _, index in pending)
            pending.clear()

    async def work() -> None:
        while pending:
            stop_if_signalled()
            place, index = pending.popleft()
            try:
                rows[index] = await _started_until_it_holds(job, items[index])
            except OutsideFaultError as fault:
                faults[index] = fault
                give_up_in_an_outage(place)
            progress.advance(note=f"{len(faults)} errors" if faults else "")
            saver.save_if_due()

    async def show_life() -> None:
        """Episodes that play together end together, so the first may take minutes."""
        while True:
            await asyncio.sleep(_SECONDS_OF_SILENCE)
            progress.advance(0)

    async def work_together() -> None:
        showing = asyncio.create_task(show_life())
        try:
            await asyncio.gather(overlap.take_steps(), *(work() for _ in range(limits.concurrency)))
        except Exception:
            overlap.finish()  # The other hosts are waiting for this one's steps.
            raise
        finally:
            showing.cancel()

    def do_own_share() -> tuple[dict[int, Row], dict[int, OutsideFaultError]]:
        try:
            wait_for(work_together())
        except BaseException:
            save()
            raise
        if faults or host.count > 1:  # The wait for the others may be long.
            save()
        return {index: rows[index] for index in own if index in rows}, faults

    shares = hosts.on_each(do_own_share)
    for share, _ in shares:
        rows |= share
    return rows, dict(sorted(item for _, failed in shares for item in failed.items()))


async def _started_until_it_holds(job: Job[Item], item: Item) -> Row:
    for _ in range(_MOST_STARTS - 1):
        with contextlib.suppress(StartAgainError):
            return await job(item)
    return await job(item)


def _with_its_task(cause: str, item: object) -> str:
    task = getattr(item, "task", item)
    return f"{task}: {cause}" if isinstance(task, str) else cause


def _listed(causes: Sequence[str]) -> str:
    lines = [textwrap.shorten(cause, _CAUSE_LENGTH) for cause in causes[:_CAUSES_SHOWN]]
    more = [f"and {len(causes) - len(lines)} more"] * (len(causes) > len(lines))
    return "".join(f"\n  {line}" for line in lines + more)


def _partial_files(path: epath.Path | None) -> list[epath.Path]:
    """One for each host of an earlier try."""
    if not path or not path.parent.exists():
        return []
    return [file for file in path.parent.iterdir() if file.name.startswith(f"{path.name}.partial")]


def _saved_rows(path: epath.Path | None) -> dict[int, Row]:
    entries = (entry for file in _partial_files(path) for entry in files.read_jsonl(file))
    return {entry["index"]: entry["row"] for entry in entries}
