"""Shows how time and memory grow with ten times the work, on a tiny model and made-up episodes.

    python -m benchmarks.scaling [--file-gb 2]

Each case has a process of its own. Work is FLOPs for training, and for rollouts the tokens that
replies attend to: a longer episode is more work for each token. It needs Linux.
"""

import argparse
import functools
import gc
import json
import pathlib
import random
import tempfile
import time
from typing import NamedTuple

from ml_collections import ConfigDict

from benchmarks.apart import apart
from benchmarks.peers.job import peak_bytes
from jaxplan.core.progress import show_progress
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation, Message
from jaxplan.core.rows import Row
from jaxplan.data.examples import batches
from jaxplan.inference.engine import Engine
from jaxplan.pipeline import models, training
from jaxplan.pipeline.config import base_config
from jaxplan.pipeline.finetune import finetune
from jaxplan.pipeline.overrides import configured
from jaxplan.rollout.jobs import run_jobs
from jaxplan.train.cost import work_in

WORDS = [a + b for a in "abcdefghij" for b in "klmnopqrst"]
REPLY_TOKENS = 16


class Measured(NamedTuple):
    work: float
    seconds: float
    peak_bytes: int


def text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def conversation(seed: int, turns: int, words: int = 15) -> Conversation:
    rng, instruction = random.Random(seed), Message("user", text(random.Random(-1), 200))
    said = (
        Message("user" if n % 2 else "assistant", text(rng, words)) for n in range(2 * turns - 1)
    )
    return Conversation((instruction, *said))


def config(**overrides: object) -> ConfigDict:
    return configured(base_config(), {"model.context": 8192, "train.epochs": 1} | overrides)


def train(episodes: int, turns: int) -> Measured:
    """A whole `jaxplan sft`, from reading the file to the checkpoint."""
    talks, settings = [conversation(seed, turns) for seed in range(episodes)], config()
    with tempfile.TemporaryDirectory() as folder:
        data = pathlib.Path(folder, "talks.jsonl")
        data.write_text("".join(json.dumps(talk.to_json()) + "\n" for talk in talks))
        for workdir in (f"{folder}/compiles", f"{folder}/timed"):
            started = time.perf_counter()
            finetune("sft", settings, model=models.TINY, data=data, workdir=workdir)
        seconds, model = time.perf_counter() - started, models.open_model(workdir, settings)
    each = batches(
        training.examples_for(model, talks, settings), batch_size=8, shuffle="none", seed=0
    )
    flops = sum(work_in(next(each), model.spec.config).flops for _ in range(episodes // 8))
    return Measured(flops, seconds, peak_bytes())


def roll_out(episodes: int, turns: int) -> Measured:
    """All episodes at once."""
    settings = config(**{"eval.concurrency": episodes})
    model = models.starting_model(models.TINY, settings, [text(random.Random(0), 5000)])
    model.chat.stop_ids = (model.spec.config.padded_vocab_size,)  # Never written.

    async def episode(engine: Engine, seed: int) -> Row:
        script, attended = conversation(seed, turns + 1).messages, 0
        for turn in range(1, turns + 1):
            await engine.generate(script[: 2 * turn + 1], Sampling(max_tokens=REPLY_TOKENS))
            attended += REPLY_TOKENS * (200 + 34 * turn)
        return {"attended": attended}

    for _ in range(2):  # The first time compiles.
        gc.collect()
        started, job = (
            time.perf_counter(),
            functools.partial(episode, models.engine(model, settings)),
        )
        rows = run_jobs(job, range(episodes), label="episodes", concurrency=episodes)
        del job
    return Measured(sum(r["attended"] for r in rows), time.perf_counter() - started, peak_bytes())


def train_on_a_large_file(gigabytes: float) -> Measured:
    """Checks and tokenises all of it, and trains for 20 steps. Each row is one step's history."""
    show_progress()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with open(data := f"{folder}/talks.jsonl", "w") as file:
            while (size := file.tell()) < gigabytes * 1e9:
                turns = [turn.to_json() for turn in conversation(size, 20, words=150).messages]
                for end in range(2, len(turns) + 1, 2):
                    print(json.dumps({"messages": turns[:end]}), file=file)
        started, settings = time.perf_counter(), config(**{"train.steps": 20})
        finetune("sft", settings, model=models.TINY, data=data, workdir=f"{folder}/run")
        return Measured(size, time.perf_counter() - started, peak_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-gb", type=float, help="only train on a file of this size")
    if size := parser.parse_args().file_gb:
        work, seconds, peak = apart(train_on_a_large_file, size)
        print(f"a file of {work / 1e9:.1f} GB: {seconds:.0f} s, {peak / 1e9:.2f} GB of memory")
        return
    print(f"{'':10}{'episodes':>9}{'turns':>7}{'work':>7}{'time':>7}{'s':>7}{'peak GB':>9}")
    for case, count in ((train, 40), (roll_out, 100)):
        results = {n: apart(case, *n) for n in ((count, 6), (10 * count, 6), (count, 60))}
        for (episodes, turns), own in results.items():
            work, seconds = (own[part] / results[count, 6][part] for part in (0, 1))
            print(
                f"{case.__name__:10}{episodes:9}{turns:7}{work:6.1f}x{seconds:6.1f}x"
                f"{own.seconds:7.1f}{own.peak_bytes / 1e9:9.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
