"""Continues a trained agent with online RL, once for each price of help.

1. Play a group of episodes on each of a round's tasks, at temperature 1.
2. An episode's advantage is its reward, less the price of its help, less its group's mean of that.
   A step adds GiGPO's: its return, less the mean of those from the same observation.
3. Take a few steps of GRPO's clipped policy gradient on the tokens that the agent wrote. Repeat.
"""

import math
import random
from functools import partial
from typing import Any

from etils import epath

from jaxplan import Agent, InputError, LanguageModel, Recipe, Stage, StageTrainConfig
from jaxplan.analysis import help_plots, plots
from jaxplan.core import files, hosts
from jaxplan.core.checks import check_all
from jaxplan.core.config import flatten
from jaxplan.core.errors import require_known
from jaxplan.methods import REGISTRY
from jaxplan.methods.rl.config import RlConfig
from jaxplan.methods.rl.rewards import Reward
from jaxplan.methods.rl.rounds import Rounds
from jaxplan.pipeline import agents
from jaxplan.pipeline.comparisons import record_comparison
from jaxplan.pipeline.rehearsal import shrunken
from jaxplan.pipeline.training import train_settings
from jaxplan.pipeline.workdir import Workdir
from jaxplan.rollout.tasks import some_tasks
from jaxplan.train.loop import train
from jaxplan.train.losses import PolicyLoss
from jaxplan.train.metrics import MetricsLog


class RlRecipe(Recipe):
    """The agent is `model.source`, or else the recipe `rl.start` trains it first."""

    config: RlConfig
    final_model = "rl"

    def stages(self) -> list[Stage]:
        keys = self.config.rl.described()
        learning = [f"rl.{key}" for key in keys if not key.startswith(("start", "method"))]
        stages = [
            Stage("start", self._start, makes=["start", "knowledge"]),
            Stage.evaluation("start", self._evaluate),
        ]
        for run in self._prices:
            learn, test = partial(self._train, run), partial(self._evaluate, run)
            stages += [
                Stage.training(
                    run, learn, after=["start"], reads=[*learning, "train."], makes=[f"data/{run}"]
                ),
                Stage.evaluation(run, test, after=[run, "eval_start"]),
            ]
        return [*stages, Stage("plot", self._plot, makes=["plots/price.png"])]

    def check(self) -> None:
        super().check()
        config, start = self.config, self.config.rl.start
        self._tasks = some_tasks(self.make_env(), "train", None)
        random.Random(f"rl {config.seed}").shuffle(self._tasks)
        if start and not config.model.source:
            self._check_start(start)
        self._in_play = self.with_world_model()

    def _check_start(self, start: str) -> None:
        if (first := self._first_recipe()).config.env != self.config.env:
            raise InputError(
                f"rl.start={start} trains on {first.config.env}, and env is {self.config.env}. "
                "Train an agent there, and give its workdir as model.source."
            )
        with first.cleanup:
            check_all(first.config.check, first.check)
        if stage := self.config.rl.start_stage:
            trained = [each.name for each in first.stages() if each.trains and each.when]
            require_known(f"stage of {start} as rl.start_stage:", stage, trained)

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"train": self.make_env().fingerprint("train")}

    @property
    def _prices(self) -> dict[str, float]:
        first, *others = dict.fromkeys(self.config.rl.prices)
        return {"rl": first} | {f"rl_{price:g}": price for price in others}

    @property
    def _source(self) -> epath.PathLike:
        first, stage = Workdir(self.workdir.path / "start"), self.config.rl.start_stage
        return self.config.model.source or (first.checkpoint(stage) if stage else first.path)

    def _first_recipe(self) -> Recipe:
        shared: Any = {"seed": True, "eval": {"step_timeout", "max_errors"}}
        shared |= {"teacher": True} if self.config.teacher.url else {}
        given = flatten(self.config.model_dump(include=shared, exclude_none=True))
        config = REGISTRY.read_config(self.config.rl.start or "", given)
        config = shrunken(config) if self.is_rehearsal else config
        first = REGISTRY.make_recipe(config, Workdir(self.workdir.path / "start"), self.data_dir)
        first.is_rehearsal = self.is_rehearsal
        return first

    def _start(self) -> None:
        if not self.config.model.source:
            stage = self.config.rl.start_stage
            self._first_recipe().run([stage] if stage else ())
        if knowledge := agents.knowledge_for(self._source, self.config.eval):
            for file in knowledge.iterdir() if knowledge.is_dir() else ():
                data = hosts.on_lead(file.read_bytes)
                files.write_bytes(self.workdir.knowledge / file.name, data)

    def _agent(self, model: LanguageModel) -> Agent:
        return REGISTRY.agent(self.config.rl.method).make(self.setup(model))

    def _train(self, run: str) -> None:
        config, rl = self.config, self.config.rl
        bonuses = {"variety": rl.variety, "information": rl.information}
        rounds = Rounds(
            workdir=self.workdir,
            name=run,
            config=rl,
            playing=config.eval,
            loader=self.loader,
            packing=config.train.packing,
            make_env=self._in_play,
            make_agent=self._agent,
            tasks=self._tasks,
            reward=Reward(price=self._prices[run], priced=rl.priced, **bonuses),
            reference=self.loader.open(self._source) if rl.kl else None,
        )
        size = rl.group * math.ceil(rl.tasks / rl.updates)
        settings = train_settings(
            config.train, config.seed, StageTrainConfig(steps=rl.updates, batch_size=size)
        )
        model = self.loader.starting(self._source)
        train(
            model,
            rounds(model, 1),
            PolicyLoss(clip=rl.clip, kl=rl.kl),
            settings.changed({"shuffle": "episodes", "even_batches": True}),
            folder=self.workdir.checkpoint(run),
            log=MetricsLog(self.workdir.path, run),
            rounds=rl.rounds,
            refresh=rounds,
            overlap=rl.overlap,
        )

    def _evaluate(self, run: str = "start") -> None:
        is_trained = run in self._prices
        engine = self.engine(run) if is_trained else self.loader.open_engine(self._source)
        details: dict[str, Any] = {"price": self._prices[run]} if is_trained else {}
        self.evaluate(run, self._agent(engine), make_env=self._in_play, **details)
        if is_trained:
            record_comparison(self.workdir, run, "start")

    def _plot(self) -> None:
        figure = help_plots.price_figure(self.workdir.results(), self.config.rl.priced)
        files.write_bytes(self.workdir.plots / "price.png", plots.png(figure))
