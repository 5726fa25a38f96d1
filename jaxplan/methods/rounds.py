"""Recipes that explore and learn in rounds, and keep the round that does best in tuning."""

import abc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jaxplan import Agent, AgentSetup, ExploringRecipe, JaxplanError, Model, Stage, plain_agent
from jaxplan.core.progress import logger
from jaxplan.methods.react.agent import react_agent


class RoundsRecipe(ExploringRecipe):
    """Round N trains the checkpoint `<final_model>_N`. Round 0 is the agent before them."""

    final_model: str
    if_no_data: str

    @staticmethod
    @abc.abstractmethod
    def make_agent(setup: AgentSetup) -> Agent: ...

    @property
    @abc.abstractmethod
    def rounds(self) -> int: ...

    @property
    def start(self) -> str | None:
        """The model of round 0."""
        return "warm"

    @abc.abstractmethod
    def tasks_to_explore(self) -> list[str]: ...

    @abc.abstractmethod
    def collect(self, number: int) -> list[dict[str, Any]]:
        """The round's training examples, from the episodes explored so far."""

    @abc.abstractmethod
    def learn(self, number: int, model: Model, data: str) -> None: ...

    def has_converged(self, number: int) -> bool:
        """Whether to stop after this round."""
        return False

    def round_stages(self, reads: Sequence[str] = ()) -> list[Stage]:
        """The rounds, the best one's test, and `base`. Only their training `reads` those keys."""
        stages = [self._tuning_stage(0)]
        for number in range(1, self.rounds + 1):
            name, explore = self.run_name(number), partial(self._if_due, self._explore, number)
            data = [f"data/explored_{number}.jsonl", f"data/{name}.jsonl"]
            stages += [
                Stage(f"explore_{number}", explore, makes=data),
                Stage.training(name, partial(self._if_due, self._learn, number), reads=reads),
                self._tuning_stage(number),
            ]
        return [
            *stages,
            Stage("choose", lambda: self.workdir.name_model(self.run_name(self._best()))),
            Stage.evaluation(self.final_model, self._evaluate_best),
            Stage.training("base", self._train_base, after=["choose"], when=self.start),
            Stage.evaluation("base", self._evaluate_base, after=["base"]),
        ]

    def _tuning_stage(self, number: int) -> Stage:
        tune = partial(self._if_due, self._tune, number)
        return Stage(f"tune_{number}", tune, makes=[f"episodes/{self.run_name(number)}.jsonl"])

    def run_name(self, number: int) -> str:
        return f"{self.final_model}_{number}"

    def _model(self, number: int) -> str | None:
        return self.run_name(number) if number else self.start

    def _if_due(self, part: Callable[[int], None], number: int) -> None:
        if number > 1 and (number - 1 not in self._played() or self.has_converged(number - 1)):
            logger.info("  the rounds have stopped")
        else:
            part(number)

    def _explore(self, number: int) -> None:
        explored, tasks = f"explored_{number}", self.tasks_to_explore()
        self.explore(explored, self.agent(self.make_agent, self._model(number - 1)), tasks)
        if rows := self.collect(number):
            self.workdir.write_data(self.run_name(number), rows)
        elif number == 1:
            raise JaxplanError(f"The first round has nothing to learn from. {self.if_no_data}")

    def _learn(self, number: int) -> None:
        if self.workdir.data(data := self.run_name(number)).exists():
            self.learn(number, self.to_train(self._model(number - 1)), data)
        else:
            logger.info("  there is nothing to learn from")

    def _tune(self, number: int) -> None:
        if not number or self.workdir.data(self.run_name(number)).exists():
            self.tune(self.run_name(number), self.agent(self.make_agent, self._model(number)))

    def _played(self) -> list[int]:
        runs = {row["name"] for row in self.workdir.results()}
        return [n for n in range(1, self.rounds + 1) if self.run_name(n) in runs]

    def _best(self) -> int:
        """The round that did best. It is never round 0, so the method is tested even if it hurt."""
        return max(self._played(), key=lambda number: self.tuned_reward(self.run_name(number)))

    def _best_stages(self) -> list[str]:
        return [self.run_name(number) for number in range(1, self._best() + 1)]

    def _evaluate_best(self) -> None:
        agent, stages = self.agent(self.make_agent, self._model(self._best())), self._best_stages()
        self.evaluate(self.final_model, agent, ["warm", *stages], round=self._best())

    def _train_base(self) -> None:
        model = self.to_train(self.start)
        self.match_tokens("base", model, self.examples(model, "expert"), self._best_stages())

    def _evaluate_base(self) -> None:
        """With no expert data to train it on, `base` is ReAct."""
        agent = self.agent(plain_agent, "base") if self.start else self.agent(react_agent, None)
        self.evaluate("base", agent, ["warm", "base"])
