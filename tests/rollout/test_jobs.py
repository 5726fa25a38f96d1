import asyncio

from jaxplan.core import progress
from jaxplan.rollout import jobs


def test_progress_shows_before_the_first_job_ends(monkeypatch, caplog):
    monkeypatch.setattr(jobs, "_SECONDS_OF_SILENCE", 0.001)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)

    async def job(item):
        await asyncio.sleep(0.05)
        return {"item": item}

    assert jobs.run_jobs(job, [1, 2], label="slow", concurrency=2) == [{"item": 1}, {"item": 2}]
    assert caplog.messages[0].startswith("  slow: 0/2, after ")
    assert caplog.messages[-1].startswith("  slow: 2/2, in ")
