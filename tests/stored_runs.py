"""Workdirs with episodes that were made up, and a recipe that stores them in no time."""

import random

import jaxplan
from jaxplan.core import files
from jaxplan.core.help import Help
from jaxplan.core.records import Episode, Step
from jaxplan.pipeline.workdir import Workdir


def episode(number, *, won, text="Action: look", steps=2):
    """A fifth of them ask for a rule, at their first step."""
    rng = random.Random(number)
    taken = [Step(f"You see {rng.random()} things.", text, "look") for _ in range(steps)]
    if number % 5 == 0:
        taken[0] = Step(text, text, "look", help=[Help("knowledge", "", f"Rule {number}: {text}")])
    kind, ending = ("heat", "cool")[number % 2], "done" if won else "step_limit"
    return Episode("rooms", "test", f"task/{number}", kind, float(won), won, tuple(taken), ending)


def store(workdir, run, episodes):
    files.write_jsonl(workdir.episodes(run), (each.to_json() for each in episodes))
    workdir.record([{"name": run, "env": "rooms", "split": "test"}])


def stored(path, runs, *, seed=0):
    with (workdir := Workdir(path)).opened(Config(seed=seed), command={"name": "run"}, data={}):
        for run, episodes in runs.items():
            store(workdir, run, episodes)
        steps = ({"stage": "sft", "step": n, "loss": 1 / n, "tokens": 10} for n in range(1, 4))
        files.write_jsonl(workdir.metrics_file, steps)
    return str(path)


class Config(jaxplan.RecipeConfig):
    reads = (*jaxplan.RecipeConfig.reads, "train.")


class Recipe(jaxplan.Recipe):
    """Wins `train.batch_size` and its seed of 20 tasks."""

    config: Config

    def stages(self):
        episodes = [
            episode(n, won=n < self.config.train.batch_size + self.config.seed) for n in range(20)
        ]
        return [jaxplan.Stage.evaluation("toy", lambda: store(self.workdir, "toy", episodes))]


METHOD = jaxplan.Method(recipes={"toy": Recipe})


def get_config():
    return jaxplan.default_config("tests.stored_runs:METHOD", env="tests.errands:Errands")


def get_cells(config):
    return {"few": {}, "many": {"config": {"train.batch_size": 2 * config.train.batch_size}}}
