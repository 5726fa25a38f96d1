"""Runs many async jobs at once, and keeps what is finished in case the process is killed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.progress import Progress, Saver
from jaxplan.core.rows import Row
from jaxplan.core.waiting import wait_for

Item = TypeVar("Item")

_SECONDS_BETWEEN_SAVES, _SECONDS_OF_SILENCE = 15, 60


def run_jobs(
    job: Callable[[Item], Awaitable[Row]],
    items: Sequence[Item],
    *,
    label: str,
    concurrency: int,
    path: epath.Path | None = None,
) -> list[Row]:
    """Each item's row, in order. They are stored at `path`, and no stored row is made again.

    The hosts share out the items, and each gets all the rows. A job returns an empty row to leave
    its item out.
    """
    if path and path.exists():
        return files.read_jsonl(path)
    rows = hosts.on_lead(lambda: _saved_rows(path))
    host = hosts.current()
    own = [index for index in range(len(items)) if index not in rows][host.index :: host.count]
    partial = path and path.with_name(f"{path.name}.partial{host.index or ''}")
    progress = Progress(label, len(rows) + len(own), len(rows))

    def save() -> None:
        if partial and rows:
            files.write_jsonl(partial, ({"index": n, "row": row} for n, row in rows.items()))

    pending, saver = iter(own), Saver(save, _SECONDS_BETWEEN_SAVES)

    async def work() -> None:
        for index in pending:
            rows[index] = await job(items[index])
            progress.advance()
            saver.save_if_due()

    async def show_life() -> None:
        """Episodes that play together end together, so the first may take minutes."""
        while True:
            await asyncio.sleep(_SECONDS_OF_SILENCE)
            progress.advance(0)

    async def work_together() -> None:
        showing = asyncio.create_task(show_life())
        try:
            await asyncio.gather(*(work() for _ in range(concurrency)))
        finally:
            showing.cancel()

    def do_own_share() -> dict[int, Row]:
        try:
            wait_for(work_together())
        except BaseException:
            save()
            raise
        if host.count > 1:  # The wait for the others may be long.
            save()
        return {index: rows[index] for index in own}

    for share in hosts.on_each(do_own_share):
        rows |= share
    ordered = [rows[index] for index in range(len(items)) if rows[index]]
    if path:
        files.write_jsonl(path, ordered)
        hosts.on_lead(lambda: [file.unlink() for file in _partial_files(path)])
    return ordered


def _partial_files(path: epath.Path | None) -> list[epath.Path]:
    """One for each host of an earlier try."""
    if not path or not path.parent.exists():
        return []
    return [file for file in path.parent.iterdir() if file.name.startswith(f"{path.name}.partial")]


def _saved_rows(path: epath.Path | None) -> dict[int, Row]:
    entries = (entry for file in _partial_files(path) for entry in files.read_jsonl(file))
    return {entry["index"]: entry["row"] for entry in entries}
