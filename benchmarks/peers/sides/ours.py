"""jaxplan with its default settings. Steady training includes loading and saving the model."""

import asyncio
import dataclasses
import tempfile
from collections.abc import Callable, Sequence

import jaxplan
from benchmarks.command import command
from benchmarks.peers import job as given
from benchmarks.peers.job import Job, Result
from benchmarks.peers.sides.play import play
from jaxplan.core import files
from jaxplan.methods.knowself.probe import Probe
from jaxplan.model import devices
from jaxplan.model.from_scratch import config_named
from jaxplan.rollout.demonstrate import DemonstrationSpec

_SAMPLING = jaxplan.Sampling(max_tokens=given.NEW_TOKENS)


def rpo(job: Job) -> Result:
    return _train(job, "rpo", {"rpo.beta": given.BETA})


def sft(job: Job) -> Result:
    return _train(job, "sft", {})


def evaluate(job: Job, drafts: bool = True) -> Result:
    def work(engine: jaxplan.Engine) -> list[str]:
        async def reply(history: Sequence[jaxplan.Message]) -> str:
            return (await engine.generate(history, _SAMPLING)).text

        return play(job, "alfworld", reply)

    return _generate(job, work, drafts)


def evaluate_without_drafts(job: Job) -> Result:
    return evaluate(job, drafts=False)


class _FullLengthProbe(Probe):
    _sampling = _SAMPLING


def probe(job: Job) -> Result:
    """This measures one stage of KnowSelf, so it imports that stage."""

    async def first_reply(engine: jaxplan.Engine, task: str) -> str:
        env = jaxplan.make_env("alfworld", data_dir=job.games)
        return (await _FullLengthProbe()(engine, env, DemonstrationSpec(task))).labels[0].attempt

    async def work(engine: jaxplan.Engine) -> list[str]:
        return await asyncio.gather(*(first_reply(engine, row["task"]) for row in job.rows()))

    return _generate(job, lambda engine: asyncio.run(work(engine)))


def _train(job: Job, objective: str, config: dict[str, object]) -> Result:
    train = {"epochs": 1, "batch_size": given.BATCH, "learning_rate": given.LEARNING_RATE}
    config |= {f"train.{key}": value for key, value in train.items()} | {"model.dtype": job.dtype}

    steps: list[float] = []

    def work() -> None:
        with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
            paths = (f"--model={job.model}", f"--data={job.data}", f"--workdir={folder}")
            command(objective, *paths, config=config)
            steps.extend(row["seconds"] for row in files.read_jsonl(f"{folder}/metrics.jsonl"))

    devices.start()
    automatic = devices.default_dtype(config_named(job.model).width)
    result = given.timed_without_compiles(automatic if job.dtype == "auto" else job.dtype, work)
    return dataclasses.replace(result, steps=steps)


def _generate(job: Job, work: Callable[[jaxplan.Engine], list[str]], drafts: bool = True) -> Result:
    model = jaxplan.load_model(job.model, dtype=job.dtype)
    engine = jaxplan.Engine(model, drafts=drafts, ignore_eos=True)

    async def greet(count: int) -> None:
        hello, sampling = [jaxplan.Message("user", "Hello")], jaxplan.Sampling(max_tokens=1)
        await asyncio.gather(*(engine.generate(hello, sampling) for _ in range(count)))

    # A compile overlaps other work, so it can't be subtracted afterwards.
    for rows, _ in engine.shapes.decode:
        asyncio.run(greet(rows))
    return given.timed(model.spec.compute.dtype, lambda: work(engine))
