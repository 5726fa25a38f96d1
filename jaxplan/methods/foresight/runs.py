"""The runs of the foresight recipe: the three modes, the learned agent, and its controls."""

import collections
import functools
import statistics
from collections.abc import Callable, Hashable
from typing import Any

from jaxplan.analysis import help_plots, plots
from jaxplan.core import files, simulations, turns
from jaxplan.core.protocols import Agent
from jaxplan.core.records import History
from jaxplan.methods.foresight.agent import Rate, foresight_agent
from jaxplan.methods.foresight.voice import Voice
from jaxplan.pipeline import comparisons, evaluation, world
from jaxplan.pipeline.agent_recipe import AgentRecipe
from jaxplan.pipeline.overrides import numbers_in
from jaxplan.pipeline.workdir import Stage
from jaxplan.rollout.episodes import read_episodes
from jaxplan.rollout.metrics import scored

EXACT: dict[str, Any] = {"kind": "clone", "noise": 0.0, "url": None, "model": None}

# A random control simulates as often as `learned` did among the steps that have the same key.
_CONTROLS: dict[str, Callable[[History], Hashable]] = {
    "random": turns.instruction_of,
    "random_level": lambda h: (turns.instruction_of(h), turns.task_start(h) == len(h) - 1),
}


class Runs:
    def __init__(self, recipe: AgentRecipe) -> None:
        self._recipe, self._config = recipe, recipe.config
        self._noises = numbers_in(self._config, "foresight.noises", most=1)
        world.check_world(recipe.make_env, self._config.world)

    def stages(self) -> list[Stage]:
        play, noise = self._play, {"noise": self._config.world.noise}
        runs: dict[str, Callable[[str], None]] = {
            "invisible": lambda run: play(run, run, self._recipe.agent("plain", run), mode=run),
            "normal": lambda run: play(run, run, self._agent(run)),
            "forced": lambda run: play(run, "normal", self._agent("normal", _always), mode=run),
            "learned_sft": lambda run: play(run, run, self._agent(run)),
            "learned": lambda run: play(run, run, self._agent(run), noise),
            **dict.fromkeys(_CONTROLS, self._play_at_random),
            **{f"noise_{n:g}": functools.partial(self._play_noisy, n) for n in self._noises},
        }
        if self._config.foresight.world_tasks:
            runs["learned_world"] = self._play_with_learned_world
        evaluations = [(f"eval_{run}", functools.partial(how, run)) for run, how in runs.items()]
        return [*evaluations, ("plot", self._plot)]

    def _agent(self, stage: str, rate: Rate = lambda _: None) -> Agent:
        voice = Voice.of(self._recipe.setup(self._recipe.models.engine(stage)))
        return foresight_agent(voice, rate, afresh=self._config.agent.afresh)

    def _play(
        self,
        run: str,
        stage: str,
        agent: Agent,
        details: dict[str, Any] | None = None,
        *,
        episodes: int | None = None,
        **how: Any,
    ) -> None:
        recipe, workdir, config = self._recipe, self._recipe.workdir, self._config
        how = {"mode": "normal"} | how
        stages = ["warm", stage, *["learned_sft"] * (stage == "learned")]
        details = {"mode": how["mode"], "training_tokens": recipe.tokens(stages)} | (details or {})
        make_env = world.lending(recipe.make_env, config, recipe.servers, **how)
        tasks = {split: own[:episodes] for split, own in recipe.test_tasks.items()}
        evaluation.record_run(workdir, run, agent, make_env, tasks, config, details)
        if run != "invisible":
            comparisons.record_comparison(workdir, run, "invisible")
            comparisons.record_causes(workdir, run, recipe.teacher, config.eval.concurrency)

    def _play_at_random(self, run: str) -> None:
        key, workdir = _CONTROLS[run], self._recipe.workdir
        simulated = collections.defaultdict(list)
        for episode in scored(read_episodes(workdir.episodes("learned"))):
            for history, step in simulations.histories(episode):
                simulated[key(history)].append(bool(step.consultations))
        rates = {name: statistics.fmean(flags) for name, flags in simulated.items()}
        self._play(run, "learned", self._agent("learned", lambda h: rates.get(key(h), 0.0)))
        comparisons.record_comparison(workdir, "learned", run)

    def _play_noisy(self, noise: float, run: str) -> None:
        noisy: dict[str, Any] = {"noise": noise}
        self._play(run, "learned", self._agent("learned"), noisy, **EXACT | noisy)

    def _play_with_learned_world(self, run: str) -> None:
        model = str(self._recipe.workdir.checkpoint("world"))
        learned: dict[str, Any] = {"kind": "learned", "model": model}
        episodes = self._config.foresight.world_episodes
        self._play(run, "learned", self._agent("learned"), episodes=episodes, **EXACT | learned)

    def _plot(self) -> None:
        figure = help_plots.noise_figure(self._recipe.workdir.results())
        files.write_bytes(self._recipe.workdir.plots / "noise.png", plots.png(figure))


def _always(history: History) -> float:
    return 1.0
