"""An environment that fails on demand, and a recipe that tests two scripted agents on it."""

import concurrent.futures
import functools
import os
import threading

from jaxplan import Environment, Outcome
from jaxplan.core import files
from jaxplan.core.progress import logger
from jaxplan.core.records import Turn
from jaxplan.pipeline import base, comparisons, evaluation
from jaxplan.pipeline.config import base_config

HOSTILE = "\x1b[2J\x9b\u202e[bold]:smile:"
played = []


class Parity(Environment):
    """Ten tasks, each won by saying whether its number is odd. Those in $DOWN raise."""

    name, splits = "parity", ("test",)

    def tasks(self, split):
        return list("0123456789")

    def origin(self, split):
        return f"numbers {HOSTILE}"

    def instruction(self):
        return "Odd or even?"

    def reset(self, task):
        self.task = task
        return task

    def step(self, action):
        played.append(self.task)
        if self.task in os.environ.get("DOWN", ""):
            raise ConnectionError(f"unreachable {HOSTILE}")
        if self.task in os.environ.get("HANG", ""):
            concurrent.futures.ThreadPoolExecutor().submit(threading.Event().wait).result()
        won = action == ("even", "odd")[int(self.task) % 2]
        return Outcome(HOSTILE, float(won), done=True, success=won)

    def baselines(self):
        async def even(history):
            return Turn("Action: even")

        async def right(history):
            return Turn(f"Action: {('even', 'odd')[int(history[-1].content) % 2]}")

        return {"even": even, "right": right}


class Recipe(base.Recipe):
    def __init__(self, config, data_dir):
        super().__init__(config, data_dir)
        self.test_on(["test"])
        logger.warning("There is no expert.")

    def own_stages(self):
        tests = [(f"eval_{run}", functools.partial(self._test, run)) for run in ("even", "right")]
        return [("prepare", self._prepare), *tests, ("plot", self._plot)]

    def _prepare(self):
        logger.warning("The numbers are small.")

    def _test(self, run):
        agent, workdir = Parity().baselines()[run], self.workdir
        evaluation.record_run(workdir, run, agent, self.make_env, self.test_tasks, self.config)
        if run == "right":
            comparisons.record_comparison(workdir, run, "even")
        else:
            comparisons.record_causes(workdir, run, None, 1)

    def _plot(self):
        files.write_json(self.workdir.plots / "wins.json", {"runs": self.workdir.results()})


def get_config():
    config = base_config()
    config.recipe, config.env, config.model.source = (
        "tests.outages:Recipe",
        "tests.outages:Parity",
        "",
    )
    return config.lock()


def get_cells(config):
    return {"first": {}, "second": {"config": {"eval.max_steps": 2}}}
