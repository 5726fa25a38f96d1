"""A wrapper that lets an agent call a world model (Qian et al. 2026, arXiv 2601.03905)."""

import asyncio
import dataclasses
import random
from collections.abc import Sequence
from typing import Literal

from jaxplan.core import simulations, turns, usage
from jaxplan.core.errors import InputError, JaxplanError, OutsideFaultError, ServiceError
from jaxplan.core.help import Forecast, WorldModelCall, WorldModelTurn
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import Environment, MakeEnvironment, Query, WorldModel
from jaxplan.core.records import Outcome
from jaxplan.core.simulations import PREDICTION
from jaxplan.envs.wrapper import Wrapper

Mode = Literal["normal", "forced"]

_OFFERS = {
    "normal": "Before you act, you may try a plan on a world model",
    "forced": "Before each action, you must try a plan on a world model",
}
_HOW = """\
{offer}, which predicts where it leads and changes nothing. To do so, reply with no action, but \
with a line like this:
{example}
You have up to {calls} such lines before each action."""
SIMULATE_FIRST = f"Nothing was done. Try a plan with {turns.SIMULATION} before each action."


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorldModelWrapper:
    """Makes environments with a world model. `calls` is the most at one step."""

    make_env: MakeEnvironment
    world: WorldModel
    mode: Mode = "normal"
    calls: int = 4
    timeout: float = 120.0

    def __call__(self) -> Environment:
        return WithWorldModel(self.make_env(), self)


class WithWorldModel(Wrapper):
    def __init__(self, inner: Environment, config: WorldModelWrapper) -> None:
        super().__init__(inner)
        self._config = config

    def reset(self, task: str) -> str:
        opening = super().reset(task)
        self._task, self._steps, self._has_simulated = task, 0, False
        self._last = Outcome(opening)
        return opening

    def instruction(self) -> str:
        offer, example = _OFFERS[self._config.mode], simulations.query(self.example_plan)
        how = _HOW.format(offer=offer, example=example, calls=self._config.calls)
        # Next to the first observation, the example's moves would leak into a small model's plan.
        return f"{how} {self.simulation_note()}".rstrip() + f"\n{super().instruction()}"

    def step(self, action: str) -> Outcome:
        if self._config.mode == "forced" and not self._has_simulated:
            return dataclasses.replace(self._last, observation=SIMULATE_FIRST, valid=False)
        outcome = super().step(action)
        self._steps, self._has_simulated = self._steps + 1, False
        self._last = outcome if outcome.valid else self._last
        return outcome

    async def simulate(self, text: str, earlier: Sequence[WorldModelTurn]) -> WorldModelTurn | None:
        text = simulations.before_prediction(text)
        used, most = sum(len(each.calls) for each in earlier), self._config.calls
        self._has_simulated = any(call.actions for each in earlier for call in each.calls)
        if used >= most or not (plans := simulations.queries(text)):
            return None
        calls = [
            await self._call(plan, number)
            if number < most
            else _failed(plan, "refused", f"there are only {most} at each step")
            for number, plan in enumerate(plans, used)
        ]
        note = simulations.NONE_LEFT if used + len(calls) >= most else ""
        return WorldModelTurn(text, tuple(calls), note)

    async def _call(self, plan: Sequence[str], number: int) -> WorldModelCall:
        actions = tuple(self.parse_action(f"Action: {action}") or action for action in plan)
        if not actions:
            return _failed(actions, "malformed", "it names no action")
        # From the call's place alone, so that no random state is shared with the real episode.
        seed = random.Random(f"{self._task} {self._steps} {number} {actions}").getrandbits(31)
        now = self.agent_view(self._last.observation)
        query = Query(now, actions, seed, self.inner.imagined, self.inner.instruction())
        try:
            with usage.apart("world_"):
                predicting = self._config.world.predict(query)
                outcomes = await asyncio.wait_for(predicting, self._config.timeout)
            last = outcomes[-1]
        except (InputError, OutsideFaultError, ServiceError):
            raise
        except JaxplanError as error:  # The model ran, and this plan is beyond it.
            warn_once(f"A call of the world model failed, and is counted as such: {error}")
            return _failed(actions, "failed", "the world model gave no answer")
        except Exception as error:
            slow = isinstance(error, TimeoutError)
            cause = f"took over world.timeout={self._config.timeout} s" if slow else repr(error)
            raise OutsideFaultError(f"The world model failed: {cause}") from error
        taken = len(outcomes) if last.done or not last.valid else len(actions)
        seen = self.agent_view(last.observation)
        result = f"{PREDICTION} after {taken} of {len(actions)} actions: {seen}"
        return WorldModelCall.of(actions, result, _forecast(last), taken)


def _forecast(last: Outcome) -> Forecast:
    if last.done:
        return "won" if last.success else "lost"
    return "open" if last.valid else "malformed"


def _failed(actions: Sequence[str], forecast: Forecast, cause: str) -> WorldModelCall:
    return WorldModelCall.of(actions, f"{PREDICTION} failed: {cause}.", forecast)
