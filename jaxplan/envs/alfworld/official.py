"""The official engine as a second back end. It is slow, and the oracle for the native one."""

from collections.abc import Sequence
from typing import Self

from jaxplan.core.errors import InputError
from jaxplan.core.extras import import_extra
from jaxplan.core.protocols import Expert
from jaxplan.core.records import Outcome
from jaxplan.envs.alfworld.env import AlfWorld
from jaxplan.envs.alfworld.library import GAME_FILE
from jaxplan.envs.alfworld.world import NOTHING_HAPPENS

textworld = import_extra("textworld", "alfworld")
alfred = import_extra("alfworld.agents.environment.alfred_tw_env", "alfworld")


class OfficialAlfWorld(AlfWorld):
    """Shares the tasks and the protocol of `AlfWorld`. Every observation is the official one."""

    name = "alfworld-official"

    def reset(self, task: str) -> str:
        super().reset(task)
        wanted = textworld.EnvInfos(won=True, admissible_commands=True)
        path = str(self._root / task / GAME_FILE)
        self._engine = textworld.start(path, wanted, wrappers=[alfred.AlfredDemangler])
        self._state = self._engine.reset()
        return self._state.feedback

    def step(self, action: str) -> Outcome:
        self._state, _, _ = self._engine.step(action)
        won, feedback = bool(self._state.won), self._state.feedback
        if feedback == NOTHING_HAPPENS:
            self._warn_of_other_grammar(action)
        return Outcome(feedback, float(won), won, won, valid=feedback != NOTHING_HAPPENS)

    def admissible_actions(self) -> Sequence[str]:
        return self._state.admissible_commands

    def origin(self, split: str) -> str:
        return f"{super().origin(split)} in the official engine"

    def clone(self) -> Self:
        raise NotImplementedError("The official engine can't be cloned. Use the `alfworld` one.")

    def expert(self, learned_from: object = None) -> Expert:
        raise InputError("The expert plays on the native engine. Use the environment `alfworld`.")
