"""Continues a trained agent with online RL, once for each price of help."""

import functools
import math
import random
from typing import Any

from ml_collections import ConfigDict

from jaxplan.analysis import help_plots, plots
from jaxplan.core import files, hosts, plugins
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, LanguageModel
from jaxplan.methods import METHODS
from jaxplan.methods.rl.rewards import Reward
from jaxplan.methods.rl.rounds import Rounds
from jaxplan.pipeline import agents, comparisons, evaluation, models, training, world
from jaxplan.pipeline.base import Recipe
from jaxplan.pipeline.config_files import recipe_config
from jaxplan.pipeline.overrides import configured, flatten, numbers_in
from jaxplan.pipeline.run import make_recipe, run_recipe
from jaxplan.pipeline.workdir import Stage
from jaxplan.rollout.tasks import some_tasks
from jaxplan.train.loop import train
from jaxplan.train.losses import PolicyLoss
from jaxplan.train.metrics import MetricsLog


class RlRecipe(Recipe):
    """The agent is `model.source`, or else the recipe `rl.start` trains it first."""

    final_model = "rl"

    def __init__(self, config: ConfigDict, data_dir: str | None) -> None:
        super().__init__(config, data_dir)
        self._how, self._data_dir = config.rl, data_dir
        env, prices = self.make_env(), numbers_in(config, "rl.prices")
        self._prices = {"rl": prices[0]} | {f"rl_{price:g}": price for price in prices[1:]}
        self.test_on(config.eval.splits)
        self._tasks = some_tasks(env, "train", None)
        random.Random(f"rl {config.seed}").shuffle(self._tasks)
        self._check()
        self._lent = world.lending(self.make_env, config, self.servers)

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"train": self.make_env().fingerprint("train")}

    def own_stages(self) -> list[Stage]:
        self._source = self.config.model.source or self.workdir.path / "start"
        stages: list[Stage] = [("start", self._start), ("eval_start", self._evaluate)]
        for run in self._prices:
            stages.append((run, functools.partial(self._train, run)))
            stages.append((f"eval_{run}", functools.partial(self._evaluate, run)))
        return [*stages, ("plot", self._plot)]

    def _check(self) -> None:
        config, how = self.config, self._how
        plugins.resolve("method", how.method, METHODS)
        if how.group < 2:
            raise InputError("rl.group must be 2 or more, as episodes are compared within it.")
        if config.train.loss:
            raise InputError("This recipe has its own loss. train.loss is for `sft` and `rpo`.")
        if config.model.source:
            models.check_model(config.model.source, config)
        elif not how.start:
            raise InputError("Give a trained agent as model.source, or its recipe as rl.start.")
        elif (theirs := recipe_config(how.start).env) != config.env:
            raise InputError(
                f"rl.start={how.start} trains on {theirs}, and env is {config.env}. Train an agent "
                "there, and give its workdir as model.source."
            )
        else:
            make_recipe(self._start_config(), self._data_dir).close()

    def _start_config(self) -> ConfigDict:
        teacher = dict(flatten(self.config.teacher.to_dict(), "teacher."))
        given = teacher if self.config.teacher.url else {}
        given |= {f"eval.{key}": self.config.eval[key] for key in ("step_timeout", "max_errors")}
        given = {key: value for key, value in given.items() if value is not None}
        return configured(recipe_config(self._how.start), given | {"seed": self.config.seed})

    def _start(self) -> None:
        if not self.config.model.source:
            run_recipe(self._start_config(), self._source, self._data_dir)
        if knowledge := agents.knowledge_for(self._source, self.config):
            for file in knowledge.iterdir() if knowledge.is_dir() else ():
                data = hosts.on_lead(file.read_bytes)
                files.write_bytes(self.workdir.knowledge / file.name, data)

    def _agent(self, model: LanguageModel) -> Agent:
        return agents.make_agent(self._how.method, self.setup(model))

    def _train(self, run: str) -> None:
        config, how = self.config, self._how
        bonuses = {"variety": how.variety, "information": how.information}
        rounds = Rounds(
            workdir=self.workdir,
            name=run,
            config=config,
            make_env=self._lent,
            make_agent=self._agent,
            tasks=self._tasks,
            reward=Reward(price=self._prices[run], priced=how.priced, **bonuses),
            reference=models.open_model(self._source, config) if how.kl else None,
        )
        batch_size = how.group * math.ceil(how.tasks / how.updates)
        shape = {"steps": how.updates, "batch_size": batch_size, "shuffle": "episodes"}
        model = models.starting_model(self._source, config)
        train(
            model,
            rounds(model, 1),
            PolicyLoss(clip=how.clip, kl=how.kl),
            training.settings(config, shape | {"even_batches": True}),
            folder=self.workdir.checkpoint(run),
            log=MetricsLog(self.workdir.path, run),
            rounds=how.rounds,
            refresh=rounds,
        )

    def _evaluate(self, run: str = "start") -> None:
        workdir, config, is_trained = self.workdir, self.config, run in self._prices
        engine = models.open_engine(workdir.checkpoint(run) if is_trained else self._source, config)
        details: dict[str, Any] = {"price": self._prices[run]} if is_trained else {}
        agent = self._agent(engine)
        evaluation.record_run(workdir, run, agent, self._lent, self.test_tasks, config, details)
        if is_trained:
            comparisons.record_comparison(workdir, run, "start")

    def _plot(self) -> None:
        figure = help_plots.price_figure(self.workdir.results(), self._how.priced)
        files.write_bytes(self.workdir.plots / "price.png", plots.png(figure))
