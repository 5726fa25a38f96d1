"""jaxplan with its default settings. Steady training includes loading and saving the model."""

import tempfile
from collections.abc import Callable

from ml_collections import ConfigDict

from benchmarks.peers import job as given
from benchmarks.peers.job import Job, Result
from benchmarks.peers.sides.play import play
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import History, Message
from jaxplan.core.rows import Row
from jaxplan.envs import environment_maker
from jaxplan.inference.engine import Engine
from jaxplan.methods.knowself.probe import Probe
from jaxplan.model import devices
from jaxplan.pipeline import models
from jaxplan.pipeline.config import base_config
from jaxplan.pipeline.overrides import configured
from jaxplan.rollout.demonstrate import DemonstrationSpec
from jaxplan.rollout.jobs import run_jobs


def rpo(job: Job) -> Result:
    return _train(job, "rpo")


def sft(job: Job) -> Result:
    return _train(job, "sft")


def evaluate(job: Job, drafts: bool = True) -> Result:
    def work(engine: Engine) -> list[str]:
        async def reply(history: History) -> str:
            return (await engine.generate(history, Sampling(max_tokens=given.NEW_TOKENS))).text

        return play(job, "alfworld", reply)

    return _generate(job, work, drafts)


def evaluate_without_drafts(job: Job) -> Result:
    return evaluate(job, drafts=False)


class _FullLengthProbe(Probe):
    _sampling = Sampling(max_tokens=given.NEW_TOKENS)


def probe(job: Job) -> Result:
    make_env, label = environment_maker("alfworld", job.games), _FullLengthProbe()

    def work(engine: Engine) -> list[str]:
        async def episode(row: Row) -> Row:
            probed = await label(engine, make_env(), DemonstrationSpec(row["task"]))
            return {"reply": probed.labels[0].attempt}

        return [
            row["reply"] for row in run_jobs(episode, job.rows(), label="probe", concurrency=64)
        ]

    return _generate(job, work)


def _train(job: Job, objective: str) -> Result:
    from jaxplan.pipeline.finetune import finetune

    def work() -> None:
        with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
            finetune(objective, _config(job), model=given.MODEL, data=job.data, workdir=folder)

    return given.timed_without_compiles(_settings(job), work)


def _generate(job: Job, work: Callable[[Engine], list[str]], drafts: bool = True) -> Result:
    config = _config(job)
    model = models.open_model(given.MODEL, config)
    model.chat.stop_ids = (model.spec.config.padded_vocab_size,)  # Never written.
    engine = models.engine(model, config)
    if not drafts:
        plain = tuple((rows, 1) for rows, _ in engine.shapes.decode)
        engine.shapes = engine.shapes._replace(decode=plain)

    async def greet(_: int) -> Row:
        await engine.generate([Message("user", "Hello")], Sampling(max_tokens=1))
        return {}

    # A compile overlaps other work, so it can't be subtracted afterwards.
    for rows, _ in engine.shapes.decode:
        run_jobs(greet, range(rows), label="compiling", concurrency=rows)
    return given.timed(_settings(job), lambda: work(engine))


def _config(job: Job) -> ConfigDict:
    train = {"epochs": 1, "batch_size": given.BATCH, "learning_rate": given.LEARNING_RATE}
    overrides = {f"train.{key}": value for key, value in train.items()}
    return configured(base_config(), overrides | {"model.dtype": job.dtype, "rpo.beta": given.BETA})


def _settings(job: Job) -> str:
    models.mesh(_config(job))
    width = models.source_at(given.MODEL).config.width
    return devices.default_dtype(width) if job.dtype == "auto" else job.dtype
