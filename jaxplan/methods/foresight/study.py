"""The foresight study's measurement: one untrained agent, with a world model and without."""

import functools

from ml_collections import ConfigDict

from jaxplan.core import plugins
from jaxplan.core.errors import unknown
from jaxplan.core.protocols import LanguageModel
from jaxplan.methods import METHODS
from jaxplan.pipeline import agents, comparisons, evaluation, models, world
from jaxplan.pipeline.base import Recipe
from jaxplan.pipeline.workdir import Stage

# For each run its mode, and its method if that is not `study.method`.
_RUNS = {
    "invisible": ("invisible", None),
    "normal": ("normal", None),
    "forced": ("forced", None),
    "loop": ("normal", "foresight_loop"),
    "hypotheses": ("normal", "foresight_hypotheses"),
}


class StudyRecipe(Recipe):
    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        super().__init__(config, data_dir)
        self.require_one_agent()
        for run in set(config.study.runs).difference(_RUNS):
            raise unknown("run in study.runs", run, _RUNS)
        plugins.resolve("method", config.study.method, METHODS)
        world.check_world(self.make_env, config.world)
        self.test_on(config.eval.splits or self.make_env().splits[-1:])

    def own_stages(self) -> list[Stage]:
        runs = [run for run in _RUNS if run in ("invisible", *self.config.study.runs)]
        return [(f"eval_{run}", functools.partial(self._play, run)) for run in runs]

    @functools.cached_property
    def _model(self) -> LanguageModel:
        return self.servers.endpoint or models.open_engine(self.config.model.source, self.config)

    def _play(self, run: str) -> None:
        (mode, method), config, teacher = _RUNS[run], self.config, self.servers.teacher
        setup = self.setup(self._model, config.model.source, **agents.options_in(mode))
        agent = agents.make_agent(method or config.study.method, setup)
        make_env = world.lending(self.make_env, config, self.servers, mode=mode)
        details = {"mode": mode}
        evaluation.record_run(self.workdir, run, agent, make_env, self.test_tasks, config, details)
        if run != "invisible":
            comparisons.record_comparison(self.workdir, run, "invisible")
            comparisons.record_causes(self.workdir, run, teacher, config.eval.concurrency)
