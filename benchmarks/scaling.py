"""Shows how time and memory grow with ten times the work, on a tiny model and made-up episodes.

    python -m benchmarks.scaling [--file-gb 2]

Each case has a process of its own. Work is FLOPs for training, and for rollouts the tokens that
replies attend to: a longer episode is more work for each token. It needs Linux.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import pathlib
import random
import tempfile
import threading
import time
from typing import NamedTuple

import psutil

import jaxplan
from benchmarks.apart import apart
from benchmarks.command import command
from benchmarks.peers.job import peak_bytes
from jaxplan.train.cost import work_in

WORDS = [a + b for a in "abcdefghij" for b in "klmnopqrst"]
REPLY_TOKENS, CONTEXT, BATCH = 16, 8192, 8


class Measured(NamedTuple):
    work: float
    seconds: float
    peak_bytes: int


def text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def conversation(seed: int, turns: int, words: int = 15) -> list[dict[str, str]]:
    rng = random.Random(seed)
    texts = [text(random.Random(-1), 200), *(text(rng, words) for _ in range(2 * turns - 1))]
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def sft(data: str, workdir: str, **train: int) -> None:
    config = {"model.context": CONTEXT} | {f"train.{key}": value for key, value in train.items()}
    command("sft", "--model=tiny", f"--data={data}", f"--workdir={workdir}", config=config)


def train(episodes: int, turns: int) -> Measured:
    """A whole `jaxplan sft`, from reading the file to the checkpoint."""
    rows = [{"messages": conversation(seed, turns)} for seed in range(episodes)]
    with tempfile.TemporaryDirectory() as folder:
        data = pathlib.Path(folder, "talks.jsonl")
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for workdir in (f"{folder}/compiles", f"{folder}/timed"):
            started = time.perf_counter()
            sft(str(data), workdir, epochs=1, batch_size=BATCH)
        seconds, model = time.perf_counter() - started, jaxplan.load_model(workdir)
    examples, starts = jaxplan.make_examples(model, rows), range(0, episodes, BATCH)
    flops = sum(work_in(examples[n : n + BATCH], model.spec.config).flops for n in starts)
    return Measured(flops, seconds, peak_bytes())


def roll_out(episodes: int, turns: int) -> Measured:
    """All episodes at once."""
    model = jaxplan.tiny_model([text(random.Random(0), 5000)], context=CONTEXT)

    async def episode(engine: jaxplan.Engine, seed: int) -> None:
        script = [jaxplan.Message.from_json(turn) for turn in conversation(seed, turns + 1)]
        for turn in range(1, turns + 1):
            await engine.generate(script[: 2 * turn + 1], jaxplan.Sampling(max_tokens=REPLY_TOKENS))

    async def play_all() -> None:
        engine = jaxplan.Engine(model, slots=episodes, ignore_eos=True)
        await asyncio.gather(*(episode(engine, seed) for seed in range(episodes)))

    for _ in range(2):  # The first time compiles.
        gc.collect()
        started = time.perf_counter()
        asyncio.run(play_all())
    attended = episodes * sum(REPLY_TOKENS * (200 + 34 * turn) for turn in range(1, turns + 1))
    return Measured(attended, time.perf_counter() - started, peak_bytes())


def train_on_a_large_file(gigabytes: float) -> Measured:
    """Checks and tokenises all of it, and trains for 20 steps. Each row is one step's history."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with open(data := f"{folder}/talks.jsonl", "w") as file:
            while (size := file.tell()) < gigabytes * 1e9:
                turns = conversation(size, 20, words=150)
                for end in range(2, len(turns) + 1, 2):
                    print(json.dumps({"messages": turns[:end]}), file=file)
        started, peaks = time.perf_counter(), [0]
        threading.Thread(target=watch_memory, args=[peaks], daemon=True).start()
        sft(data, f"{folder}/run", steps=20)
        return Measured(size, time.perf_counter() - started, max(*peaks, peak_bytes()))


def watch_memory(peaks: list[int]) -> None:
    """Notes, each second, what this process and its workers hold together."""
    own = psutil.Process()
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            peaks.append(sum(each.memory_full_info().pss for each in (own, *own.children())))
        time.sleep(1)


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
