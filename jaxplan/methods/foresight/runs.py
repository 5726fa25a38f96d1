"""The runs of the foresight recipe: the three modes, the learned agent, and its controls."""

import collections
import statistics
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from jaxplan import Agent, AgentRecipe, History, Recipe, Stage, plain_agent
from jaxplan.analysis import help_plots, plots
from jaxplan.core import files, simulations, turns
from jaxplan.methods.foresight.agent import ForesightOptions, Rate, foresight_agent
from jaxplan.methods.foresight.attribution import record_causes
from jaxplan.methods.foresight.config import ForesightSection
from jaxplan.methods.foresight.voice import Voice
from jaxplan.pipeline.comparisons import record_comparison
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.metrics import scored

EXACT: dict[str, Any] = {"kind": "clone", "noise": 0.0, "url": None, "model": None}

# A random control simulates as often as `learned` did among the steps that have the same key.
_CONTROLS: dict[str, Callable[[History], Hashable]] = {
    "random": turns.instruction_of,
    "random_level": lambda h: (turns.instruction_of(h), turns.task_start(h) == len(h) - 1),
}


def compare_with_invisible(recipe: Recipe, run: str) -> None:
    """Adds to a run's rows the tasks that it won and lost by simulating, and why it lost."""
    if run != "invisible":
        record_comparison(recipe.workdir, run, "invisible")
        record_causes(recipe.workdir, run, recipe.teacher, recipe.limits)


class Runs:
    """Declares and plays the tests of a recipe whose models have been trained."""

    def __init__(self, recipe: AgentRecipe, config: ForesightSection) -> None:
        self._recipe, self._config = recipe, config

    def stages(self) -> list[Stage]:
        play, noise = self._play, {"noise": self._recipe.config.world.noise}
        runs: dict[str, Callable[[str], None]] = {
            "invisible": lambda run: play(run, run, self._recipe.agent(plain_agent, run), mode=run),
            "normal": lambda run: play(run, run, self._agent(run)),
            "forced": lambda run: play(run, "normal", self._agent("normal", lambda _: 1), mode=run),
            "learned_sft": lambda run: play(run, run, self._agent(run)),
            "learned": lambda run: play(run, run, self._agent(run), noise),
            **dict.fromkeys(_CONTROLS, self._play_at_random),
            **{f"noise_{n:g}": partial(self._play_noisy, n) for n in self._config.noises},
        }
        if self._config.world_tasks:
            runs["learned_world"] = self._play_with_learned_world
        tests = (
            Stage.evaluation(run, partial(test, run), makes=[f"data/causes_{run}.jsonl"])
            for run, test in runs.items()
        )
        return [*tests, Stage("plot", self._plot, makes=["plots/noise.png"])]

    def _agent(self, stage: str, rate: Rate = lambda _: None) -> Agent:
        setup = self._recipe.setup(self._recipe.engine(stage))
        afresh = setup.options_as(ForesightOptions).afresh
        return foresight_agent(Voice.of(setup), rate, afresh=afresh)

    def _play(
        self,
        run: str,
        stage: str,
        agent: Agent,
        details: dict[str, Any] | None = None,
        *,
        episodes: int | None = None,
        mode: str = "normal",
        **world: Any,
    ) -> None:
        recipe, trained_by = self._recipe, ["warm", stage, *["learned_sft"] * (stage == "learned")]
        make_env = recipe.with_world_model(mode=mode, **world)
        tasks = {split: own[:episodes] for split, own in recipe.test_tasks.items()}
        details = {"mode": mode} | (details or {})
        recipe.evaluate(run, agent, trained_by, make_env=make_env, tasks=tasks, **details)
        compare_with_invisible(recipe, run)

    def _play_at_random(self, run: str) -> None:
        key, workdir = _CONTROLS[run], self._recipe.workdir
        simulated = collections.defaultdict(list)
        for episode in scored(read_episodes(workdir.episodes("learned"))):
            for history, step in simulations.histories(episode):
                simulated[key(history)].append(bool(step.consultations))
        rates = {name: statistics.fmean(flags) for name, flags in simulated.items()}
        self._play(run, "learned", self._agent("learned", lambda h: rates.get(key(h), 0.0)))
        record_comparison(workdir, "learned", run)

    def _play_noisy(self, noise: float, run: str) -> None:
        noisy: dict[str, Any] = {"noise": noise}
        self._play(run, "learned", self._agent("learned"), noisy, **EXACT | noisy)

    def _play_with_learned_world(self, run: str) -> None:
        world = EXACT | {"kind": "learned", "model": self._recipe.workdir.checkpoint("world")}
        episodes = self._config.world_episodes
        self._play(run, "learned", self._agent("learned"), {}, episodes=episodes, **world)

    def _plot(self) -> None:
        figure = help_plots.noise_figure(self._recipe.workdir.results())
        files.write_bytes(self._recipe.workdir.plots / "noise.png", plots.png(figure))
