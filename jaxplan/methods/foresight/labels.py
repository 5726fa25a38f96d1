"""Labels an expert's steps as KnowSelf does: by whether the agent's own plans would do."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import Sequence
from typing import Any, Self

from jaxplan import Environment, History, Message, Slip
from jaxplan.core import replies, simulations
from jaxplan.methods.foresight.voice import Plan, Voice
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec


@dataclasses.dataclass(frozen=True)
class LabelledStep:
    """The turn that was played, and those of the agent's plans that would not have won.

    A step with no such plan is fast. `probed` is false where the agent had only to carry on.
    """

    turn: Message
    failures: tuple[Plan, ...] = ()
    probed: bool = False


@dataclasses.dataclass(frozen=True)
class LabelledEpisode:
    task: str
    steps: tuple[LabelledStep, ...]

    def to_json(self) -> dict[str, Any]:
        steps = [vars(step) | {"turn": step.turn.to_json()} for step in self.steps]
        return {"task": self.task, "steps": steps}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        steps = (
            LabelledStep(
                Message.from_json(s["turn"]), tuple(map(tuple, s["failures"])), s["probed"]
            )
            for s in row["steps"]
        )
        return cls(row["task"], tuple(steps))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labeller:
    """Labels an expert's episode. The agent has `tries` at each step, the first greedy.

    `follow_rate` of its failing first tries are played, so that later steps show how to recover.
    """

    voice: Voice
    tries: int
    follow_rate: float

    async def __call__(
        self, env: Environment, spec: DemonstrationSpec, steps: int | None
    ) -> LabelledEpisode:
        """Labels the episode's first `steps`, or all of them."""
        rng, labelled = random.Random(f"labels {spec}"), []
        rest: Plan = ()
        for step in itertools.islice(Demonstration(env, spec), steps):
            failures: Sequence[Plan] = ()
            if probed := not wins(env, rest):
                attempt, failures = await self._try(env, step.history)
                if attempt and steps is None and rng.random() < self.follow_rate:
                    step.slip = Slip(attempt) if _can_recover(env, attempt) else None
            labelled.append(LabelledStep(step.turn, tuple(dict.fromkeys(failures)), probed))
            rest = simulations.plan_in(step.turn.content)[1:]
        return LabelledEpisode(spec.task, tuple(labelled))

    async def _try(self, env: Environment, history: History) -> tuple[str | None, list[Plan]]:
        """Samples plans in turn, to share a cache. Returns a failed first turn, and failures."""
        said = [await self.voice.say(history, draw=draw) for draw in range(self.tries)]
        texts = [replies.parse_turn(reply).text for reply in said]
        failed = [text for text in texts if not wins(env, simulations.plan_in(text))]
        return (texts[0] if texts[0] in failed else None), list(map(simulations.plan_in, failed))


def wins(env: Environment, plan: Plan) -> bool:
    with contextlib.closing(env.imagined(0)) as copy:
        for action in plan:
            outcome = copy.step(copy.parse_action(f"Action: {action}") or action)
            if outcome.done or not outcome.valid:
                return outcome.success
    return False


def _can_recover(env: Environment, turn: str) -> bool:
    with contextlib.closing(env.imagined(0)) as copy:
        outcome = copy.step(copy.parse_action(turn) or "")
        if outcome.done or not outcome.valid:
            return False
        return wins(copy, simulations.plan_in(copy.expert().advise().thought))
