import asyncio

import pytest
from etils import epath

from jaxplan.core import progress
from jaxplan.core.errors import NoReplyError, UnfinishedError
from jaxplan.rollout import jobs
from jaxplan.rollout.limits import Limits


def test_progress_shows_before_the_first_job_ends(monkeypatch, caplog):
    monkeypatch.setattr(jobs, "_SECONDS_OF_SILENCE", 0.001)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)

    async def job(item):
        await asyncio.sleep(0.05)
        return {"item": item}

    assert jobs.run_jobs(job, [1, 2], label="slow", limits=Limits(concurrency=2)) == [
        {"item": 1},
        {"item": 2},
    ]
    assert caplog.messages[0].startswith("  slow: 0/2, after ")
    assert caplog.messages[-1].startswith("  slow: 2/2, in ")


class Flaky:
    """A job that fails on the items that are `down`."""

    def __init__(self, down):
        self.down, self.tried = down, []

    async def __call__(self, item):
        self.tried.append(item)
        if item in self.down:
            raise NoReplyError(f"no reply for {item}")
        await asyncio.sleep(0)
        return {"item": item}

    def run(self, count, path=None, max_errors=0):
        self.tried = []
        rows = jobs.run_jobs(
            self, range(count), label="jobs", limits=Limits(max_errors=max_errors), path=path
        )
        return [row["item"] for row in rows]


def test_a_fault_stores_no_row_and_only_its_item_is_run_again(tmp_path):
    job, path = Flaky({1, 3}), epath.Path(tmp_path / "rows.jsonl")
    with pytest.raises(UnfinishedError, match=r"(?s)2 of 5 jobs.*no reply for 3.*max_errors=2"):
        job.run(5, path)
    assert not path.exists()
    job.down = ()
    assert (job.run(5, path), job.tried) == ([0, 1, 2, 3, 4], [1, 3])


def test_the_advised_limit_gets_past_items_that_fail_for_good_but_not_past_all(caplog):
    assert Flaky({1, 3}).run(5, max_errors=2) == [0, 2, 4]
    with pytest.raises(UnfinishedError):
        Flaky({0, 1}).run(2, max_errors=2)
    assert "no reply for 1" in caplog.text


def test_an_outage_stops_early_and_scattered_quick_failures_do_not():
    outage, scattered = Flaky(range(100, 1000)), Flaky(range(0, 1000, 2))
    for job, errors, tried in ((outage, 900, 132), (scattered, 500, 1000)):
        with pytest.raises(UnfinishedError, match=f"{errors} of 1000"):
            job.run(1000)
        assert len(job.tried) == tried
