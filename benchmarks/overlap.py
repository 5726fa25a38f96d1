"""Times RL's rounds with and without overlap, in an environment that takes time to answer.

    python -m benchmarks.overlap [--latency SECONDS]

The CPU is split into two devices. Either both train and play, or one trains and the other plays.
"""

import argparse
import os
import pathlib
import tempfile
import time
from typing import Any

import jaxplan
from jaxplan.model import devices

ROUNDS, STEPS, _LATENCY = 6, 4, "JAXPLAN_BENCHMARK_LATENCY"


class Distant(jaxplan.Environment):
    """It pays for even lengths, so that rewards differ and every episode is trained on."""

    name, splits, max_steps = "distant", ("train", "test"), STEPS

    def tasks(self, split: str) -> list[str]:
        return [f"{split} {n}" for n in range(8)]

    def instruction(self) -> str:
        return "Say something."

    def reset(self, task: str) -> str:
        return f"{task} " * 20

    def parse_action(self, text: str) -> str:
        return text or "nothing"

    def step(self, action: str) -> jaxplan.Outcome:
        time.sleep(float(os.environ[_LATENCY]))
        return jaxplan.Outcome("again", reward=float(len(action) % 2))


def seconds_a_round(folder: pathlib.Path, *, overlap: bool, training: int) -> float:
    """From the end of the third round's play to that of the last, so with no compile in it."""
    config: dict[str, Any] = {
        "env": "benchmarks.overlap:Distant",
        "model.source": f"{folder}/start",
    }
    config |= {"rl.rounds": ROUNDS, "rl.tasks": 8, "rl.group": 4, "rl.overlap": overlap}
    config |= {
        "eval.max_tokens": 4,
        "eval.episodes": 1,
        "eval.splits": "test",
        "rl.method": "plain",
    }
    config |= {"rl.max_steps": STEPS, "mesh.data": training}
    jaxplan.run("textcraft_rl_tiny", workdir := folder / f"{overlap}_{training}", config=config)
    first, last = (workdir / f"data/rl/round_{n}.jsonl" for n in (3, ROUNDS))
    return (last.stat().st_mtime - first.stat().st_mtime) / (ROUNDS - 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.5, help="the seconds that a step takes")
    os.environ[_LATENCY] = str(parser.parse_args().latency)
    devices.start(cpu_devices=2)
    with tempfile.TemporaryDirectory() as name:
        jaxplan.save_model(
            jaxplan.tiny_model(["train test"]), (folder := pathlib.Path(name)) / "start"
        )
        for overlap, training in ((False, 2), (True, 2), (True, 1)):
            seconds = seconds_a_round(folder, overlap=overlap, training=training)
            print(f"overlap {overlap}, {training} of 2 devices training: {seconds:.2f} s a round")


if __name__ == "__main__":
    main()
