"""The foresight study's measurement: one untrained agent, with a world model and without."""

import functools

from jaxplan import LanguageModel, Recipe, Stage
from jaxplan.methods import REGISTRY
from jaxplan.methods.foresight.config import StudyConfig
from jaxplan.methods.foresight.runs import compare_with_invisible
from jaxplan.pipeline import agents, world

# For each run its mode, and its method if that is not `study.method`.
_RUNS = {
    "invisible": ("invisible", None),
    "normal": ("normal", None),
    "forced": ("forced", None),
    "loop": ("normal", "foresight_loop"),
    "hypotheses": ("normal", "foresight_hypotheses"),
}


class StudyRecipe(Recipe):
    config: StudyConfig

    def stages(self) -> list[Stage]:
        wanted = ("invisible", *self.config.study.runs)
        return [
            Stage.evaluation(
                run,
                functools.partial(self._play, run),
                after=() if run == "invisible" else ["eval_invisible"],
                makes=[f"data/causes_{run}.jsonl"],
                when=run in wanted,
            )
            for run in _RUNS
        ]

    def check(self) -> None:
        self.require_one_agent()
        world.check_world(self.make_env, self.config.world)
        super().check()

    @functools.cached_property
    def _model(self) -> LanguageModel:
        return self.servers.endpoint or self.engine(None)

    def _play(self, run: str) -> None:
        mode, method = _RUNS[run]
        setup = self.setup(self._model, self.config.model.source, **agents.options_in(mode))
        agent = REGISTRY.agent(method or self.config.study.method).make(setup)
        self.evaluate(run, agent, make_env=self.with_world_model(mode=mode), mode=mode)
        compare_with_invisible(self, run)
