"""Runs many async jobs at once, and keeps what is finished in case the process is killed."""

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from etils import epath

from jaxplan.core import files
from jaxplan.core.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Row = dict[str, Any]

_SECONDS_BETWEEN_SAVES = 15


def run_jobs(
    job: Callable[[Item], Awaitable[Row]],
    items: Sequence[Item],
    *,
    label: str,
    concurrency: int,
    path: epath.Path | None = None,
) -> list[Row]:
    """Each item's row, in order. They are stored at `path`, and no stored row is made again.

    A job returns an empty row to leave its item out.
    """
    if path and path.exists():
        return files.read_jsonl(path)
    partial = path.with_name(f"{path.name}.partial") if path else None
    saved = files.read_jsonl(partial) if partial and partial.exists() else []
    rows = {entry["index"]: entry["row"] for entry in saved}
    pending = iter([index for index in range(len(items)) if index not in rows])
    progress, last_save = Progress(label, len(items), len(rows)), time.monotonic()

    def save() -> None:
        nonlocal last_save
        if partial and rows:
            files.write_jsonl(partial, ({"index": n, "row": row} for n, row in rows.items()))
        last_save = time.monotonic()

    async def work() -> None:
        for index in pending:
            rows[index] = await job(items[index])
            progress.advance()
            if time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                save()

    async def work_together() -> None:
        await asyncio.gather(*(work() for _ in range(concurrency)))

    try:
        wait_for(work_together())
    except BaseException:
        save()
        raise
    ordered = [rows[index] for index in range(len(items)) if rows[index]]
    if path and partial:
        files.write_jsonl(path, ordered)
        partial.unlink(missing_ok=True)
    return ordered


def wait_for(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run` that also works in a notebook, where a loop is running already."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(coroutine)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()
