"""An environment that fails on demand, and a recipe that tests two scripted agents on it."""

import concurrent.futures
import functools
import os
import threading

import jaxplan
from jaxplan import Environment, Outcome
from jaxplan.core import files
from jaxplan.core.progress import logger
from jaxplan.core.records import Turn
from jaxplan.methods.foresight.attribution import record_causes
from jaxplan.pipeline import comparisons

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


class Recipe(jaxplan.Recipe):
    def check(self):
        logger.warning("There is no expert.")

    def stages(self):
        tests = [
            jaxplan.Stage.evaluation(run, functools.partial(self._test, run))
            for run in ("even", "right")
        ]
        return [jaxplan.Stage("prepare", self._prepare), *tests, jaxplan.Stage("plot", self._plot)]

    def _prepare(self):
        logger.warning("The numbers are small.")

    def _test(self, run):
        agent, workdir = Parity().baselines()[run], self.workdir
        self.evaluate(run, agent)
        if run == "right":
            comparisons.record_comparison(workdir, run, "even")
        else:
            record_causes(workdir, run, None, self.limits)

    def _plot(self):
        files.write_json(self.workdir.plots / "wins.json", {"runs": self.workdir.results()})


AGENT = jaxplan.AgentSpec(jaxplan.plain_agent, reads_knowledge=True)
METHOD = jaxplan.Method(agents={"parity": AGENT}, recipes={"parity": Recipe})


def get_config():
    return jaxplan.default_config("tests.outages:METHOD", env="tests.outages:Parity")


def get_cells(config):
    return {"first": {}, "second": {"config": {"eval.max_steps": 2}}}
