"""Any Gymnasium environment whose observations and actions are text. A task is a seed."""

import contextlib
import math
import numbers
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import spaces

from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Environment
from jaxplan.core.records import Outcome
from jaxplan.envs.seeded import INSTRUCTION, SeededEnvironment

_NOT_TEXT = (
    *(spaces.Box, spaces.Dict, spaces.Discrete, spaces.Graph),
    *(spaces.MultiBinary, spaces.MultiDiscrete, spaces.Sequence, spaces.Tuple),
)


class _Adapter(SeededEnvironment):
    gymnasium_id: str
    _env: Any = None

    def start(self, seed: int) -> str:
        self.close()
        self._env, self._reward = _make(self.gymnasium_id), 0.0
        self._ended: Outcome | None = None
        self.max_steps = self._env.spec.max_episode_steps or self.max_steps
        observation, self._info = self._env.reset(seed=seed)
        self._instruction = self._info.get("instruction", INSTRUCTION)
        return self._text(observation)

    def step(self, action: str) -> Outcome:
        if self._ended:
            return self._ended
        observation, reward, terminated, truncated, self._info = self._env.step(action)
        self._reward += float(reward)
        threshold = self._env.spec.reward_threshold
        enough = self._reward > 0 if threshold is None else self._reward >= threshold
        success = self._info.get("success", self._info.get("is_success", terminated and enough))
        figures = {k: float(v) for k, v in self._info.items() if isinstance(v, numbers.Real)}
        outcome = Outcome(
            self._text(observation),
            self._reward,
            done=bool(terminated or truncated),
            success=bool(success),
            valid=bool(self._info.get("valid", True)),
            metrics={name: value for name, value in figures.items() if math.isfinite(value)},
        )
        self._ended = outcome if outcome.done else None
        return outcome

    def instruction(self) -> str:
        return self._instruction

    def admissible_actions(self) -> Sequence[str]:
        return self._info.get("admissible_actions", ())

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()

    def _text(self, observation: object) -> str:
        if not isinstance(observation, str):
            raise InputError(
                f"{self.name} gives an observation of type {type(observation).__name__}. "
                "Register it with a wrapper that gives text."
            )
        return observation


def adapted(gymnasium_id: str) -> type[Environment]:
    """`gymnasium_id` may be `module:Name-v0`, where importing the module registers the name."""
    adapter = type(
        "Adapter", (_Adapter,), {"name": f"gymnasium:{gymnasium_id}", "gymnasium_id": gymnasium_id}
    )
    with contextlib.closing(adapter()) as env:  # A wrong one is better found before any work.
        env.reset("0")
        if isinstance(actions := getattr(env._env, "action_space", None), _NOT_TEXT):
            raise InputError(
                f"The actions of {env.name} are {actions}. Register it with a wrapper that takes "
                "text."
            )
    return adapter


def _make(gymnasium_id: str) -> Any:
    try:
        # The checker warns of any character that a `Text` space didn't list.
        return gymnasium.make(gymnasium_id, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(
            f"Gymnasium can't make {gymnasium_id!r}: {error} Name it as gymnasium:module:Name-v0."
        ) from None
