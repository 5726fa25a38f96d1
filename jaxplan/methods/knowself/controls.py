"""What KnowSelf is compared with. Every baseline gets as many training tokens."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxplan import Stage, plain_agent
from jaxplan.core import simulations
from jaxplan.core.protocols import PRACTICE
from jaxplan.core.rows import Row
from jaxplan.methods.knowself.agent import confidence, stored_agent
from jaxplan.rollout.episodes import play_for_data, read_episodes
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.metrics import summarise
from jaxplan.rollout.tasks import some_tasks

if TYPE_CHECKING:
    from jaxplan.methods.knowself.recipe import KnowSelfRecipe

STAGES = ("knowself_sft", "knowself")
# `control` has KnowSelf's episodes, recoveries and all, but none of its situation tokens.
_DATA = {"base": "expert", "control": "probes", "always": "always"}
_CALIBRATION_TASKS = 140


class Controls:
    def __init__(self, recipe: "KnowSelfRecipe") -> None:
        self._recipe = recipe

    def baselines(self) -> list[Stage]:
        """Models of their own, which go on from the same warm start."""
        training = (
            Stage.training(
                run,
                partial(self._train, run),
                after=["knowself"],
                makes=[f"data/{run}.jsonl"],
                **self._switch(run),
            )
            for run in _DATA
        )
        tests = (
            Stage.evaluation(run, partial(self._test, run), after=[run], **self._switch(run))
            for run in _DATA
        )
        return [*training, *tests]

    def variants(self) -> list[Stage]:
        """The final agent, with its choice or its answers taken over."""
        tests = {"confidence": self._ask_when_unsure, "random": self._ask_at_random}
        tests["wrong"] = partial(self._play, "wrong", wrong_entry=True)
        return [
            Stage.evaluation(
                run, test, after=["eval_knowself"], makes=[f"data/{run}_*"], **self._switch(run)
            )
            for run, test in tests.items()
        ]

    def _switch(self, run: str) -> dict[str, Any]:
        key = run if run in ("base", "control") else f"{run}_control"
        return {"reads": [f"knowself.{key}"], "when": getattr(self._recipe.config.knowself, key)}

    def _train(self, run: str) -> None:
        recipe = self._recipe
        if run == "always":
            recipe.rollouts.read(recipe.specs(recipe.won("expert")), run, first=1, again=1)
        data = _DATA[run]
        if run == "base" and not recipe.config.knowself.base_practice:
            self._store_real_episodes(data := run)
        model = recipe.to_train(recipe.probed_model)
        model = recipe.with_markers(model) if run == "always" else model
        recipe.match_tokens(run, model, recipe.examples(model, data), STAGES)

    def _store_real_episodes(self, name: str) -> None:
        """Each counts once, so that the rare facts are learned by heart as well as the common."""
        recipe = self._recipe
        recipe.demonstrate(name, [t for t in recipe.expert_tasks if not t.startswith(PRACTICE)])
        distinct = {str(row["messages"]): row for row in recipe.workdir.read_data(name)}
        recipe.workdir.write_data(name, distinct.values())

    def _test(self, run: str) -> None:
        agent = (
            self._recipe.agent(stored_agent, run, knowledge_rate=1)
            if run == "always"
            else self._recipe.agent(plain_agent, run)
        )
        self._recipe.evaluate(run, agent, ("warm", run))

    def _play(self, run: str, **options: Any) -> None:
        agent = self._recipe.agent(stored_agent, "knowself", **options)
        self._recipe.evaluate(run, agent, ("warm", *STAGES))

    def _ask_at_random(self) -> None:
        """It is made to ask as often as it chose to on the last split, and else barred."""
        played = read_episodes(self._recipe.workdir.episodes("knowself"))
        last = self._recipe.splits[-1]
        rate = summarise([each for each in played if each.split == last])["knowledge_rate"]
        self._play("random", knowledge_rate=rate)

    def _ask_when_unsure(self) -> None:
        """Its threshold is the one that asks as often as KnowSelf, on KnowSelf's held-out steps."""
        recipe = self._recipe
        agent = stored_agent(recipe.setup(recipe.engine("knowself")))
        split, count = recipe.held_out_split, min(recipe.config.lens.episodes, _CALIBRATION_TASKS)
        episodes = play_for_data(
            recipe.make_env,
            agent,
            {split: some_tasks(recipe.make_env(), split, count)},
            max_steps=recipe.config.eval.max_steps,
            limits=recipe.limits,
            path=recipe.workdir.data("confidence_episodes"),
        )

        async def sureness(history: Any) -> float:
            return await confidence(agent.model, history, (await agent.alone(history)).text)

        async def job(episode: Any) -> Row:
            histories = (history for history, _ in simulations.histories(episode))
            return {"confidences": await asyncio.gather(*map(sureness, histories))}

        path = recipe.workdir.data("confidence_steps")
        rows = run_jobs(job, episodes, label="confidences", limits=recipe.limits, path=path)
        found = [value for row in rows for value in row["confidences"]]
        threshold = float(np.quantile(found, summarise(episodes)["knowledge_rate"]))
        self._play("confidence", min_confidence=threshold)
