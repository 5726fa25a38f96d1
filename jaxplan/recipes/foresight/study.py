"""The foresight study's measurement: one untrained agent, with a world model and without."""

import dataclasses
import functools

from ml_collections import ConfigDict

from jaxplan.core import plugins
from jaxplan.core.errors import InputError, unknown
from jaxplan.core.protocols import LanguageModel
from jaxplan.envs import environment_maker
from jaxplan.methods import METHODS
from jaxplan.recipes import agents, comparisons, evaluation, models, world
from jaxplan.recipes.servers import Servers
from jaxplan.recipes.workdir import Stage, Workdir
from jaxplan.rollout.episodes import some_tasks

# For each run its mode, and its method if that is not `study.method`.
_RUNS = {
    "invisible": ("invisible", None),
    "normal": ("normal", None),
    "forced": ("forced", None),
    "loop": ("normal", "foresight_loop"),
    "hypotheses": ("normal", "foresight_hypotheses"),
}


class StudyRecipe:
    final_model = None

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        self._config, self._make_env = config, environment_maker(config.env, data_dir)
        self._servers, env = Servers(config), self._make_env()
        if bool(self._servers.endpoint) == bool(config.model.source):
            raise InputError("Give the agent as --endpoint or as model.source, and not as both.")
        for run in set(config.study.runs).difference(_RUNS):
            raise unknown("run in study.runs", run, _RUNS)
        plugins.resolve("method", config.study.method, METHODS)
        world.check_world(self._make_env, config.world)
        splits = config.eval.splits or env.splits[-1:]
        self._tasks = {split: some_tasks(env, split, config.eval.episodes) for split in splits}

    def fingerprints(self) -> dict[str, str]:
        hashes = {split: self._make_env().fingerprint(split) for split in self._tasks}
        source = self._config.model.source
        return hashes | ({"model": models.fingerprint(source)} if source else {})

    def stages(self, workdir: Workdir) -> list[Stage]:
        self._workdir = workdir
        self._servers.keep_replies(workdir)
        runs = [run for run in _RUNS if run in ("invisible", *self._config.study.runs)]
        return [(f"eval_{run}", functools.partial(self._play, run)) for run in runs]

    def close(self) -> None:
        """It starts no server."""

    @functools.cached_property
    def _model(self) -> LanguageModel:
        return self._servers.endpoint or models.open_engine(self._config.model.source, self._config)

    def _play(self, run: str) -> None:
        (mode, method), config, teacher = _RUNS[run], self._config, self._servers.teacher
        knowledge = agents.knowledge_for(config.model.source, config)
        setup = agents.setup_for(
            self._model, config, knowledge=knowledge, teacher=teacher, make_env=self._make_env
        )
        setup = dataclasses.replace(setup, options={**setup.options, **agents.options_in(mode)})
        agent = agents.make_agent(method or config.study.method, setup)
        make_env = world.lending(self._make_env, config, mode=mode)
        details = {"mode": mode}
        evaluation.record_run(self._workdir, run, agent, make_env, self._tasks, config, details)
        if run != "invisible":
            comparisons.record_comparison(self._workdir, run, "invisible")
            comparisons.record_causes(self._workdir, run, teacher, config.eval.concurrency)
