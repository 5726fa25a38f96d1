"""Plays splits with an environment's expert and with its scripted baselines.

python -m benchmarks.experts webshop train valid test
"""

import argparse
import concurrent.futures
import contextlib
import functools
import statistics
from collections.abc import Callable

import jaxplan
from jaxplan.core.progress import show_progress
from jaxplan.rollout.tasks import some_tasks


def expert_episode(
    make_env: Callable[[], jaxplan.Environment], task: str
) -> tuple[float, bool, int]:
    with contextlib.closing(make_env()) as env:
        env.reset(task)
        expert, outcome, steps = env.expert(), jaxplan.Outcome(""), 0
        while not outcome.done and steps < env.max_steps:
            outcome, steps = env.step(expert.advise().action), steps + 1
        return outcome.reward, outcome.success, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("splits", nargs="+")
    parser.add_argument("--episodes", type=int, help="of each split; by default all")
    parser.add_argument("--data-dir")
    options = parser.parse_args()
    show_progress()
    make_env = functools.partial(jaxplan.make_env, options.env, data_dir=options.data_dir)
    env = make_env()
    for split in options.splits:
        tasks = some_tasks(env, split, options.episodes)
        with concurrent.futures.ThreadPoolExecutor(env.worker_limit or 1) as threads:
            results = {"expert": list(threads.map(expert_episode, [make_env] * len(tasks), tasks))}
        for name, agent in env.baselines().items():
            episodes = jaxplan.play(
                agent, options.env, split, episodes=options.episodes, data_dir=options.data_dir
            )
            results[name] = [(e.reward, e.success, len(e.steps)) for e in episodes]
        print(f"{split}, {len(tasks)} tasks: {env.origin(split)}")
        for name, rows in results.items():
            reward, won, steps = map(statistics.fmean, zip(*rows, strict=True))
            print(f"  {name}: reward {reward:.3f}, won {won:.1%}, {steps:.1f} steps", flush=True)


if __name__ == "__main__":
    main()
