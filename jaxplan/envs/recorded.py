"""Recorded trajectories as an environment, so that they can stand in for its expert.

Whatever the action, the next observation is the recorded one. So only the record can be played.
"""

import dataclasses
import random
import re
from collections.abc import Mapping, Sequence

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Conversation, Outcome, Slip

_THOUGHT = re.compile(r"^\s*Thought:", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Recording:
    """`mistakes` has, by step, the turns that are to be read and not learned."""

    instruction: str
    observations: tuple[str, ...]
    advice: tuple[Advice, ...]
    mistakes: Mapping[int, Slip]


def recording(chat: Conversation, env: Environment, instruction: str | None) -> Recording:
    """Reads a chat's turns as thoughts and actions of `env`. A turn with neither is an error.

    With no `instruction` to stand in its place, the chat's own is kept.
    """
    messages = turns.after_instruction(chat.messages)
    before = [m.content for m in chat.messages[: -len(messages)] if m.role != "assistant"]
    if not (instruction := instruction or "\n\n".join(before)):
        raise InputError(
            f"{chat.source}: each task of {env.name} has its own instruction. Start with that, "
            'and the reply "OK".'
        )
    observations, advice, mistakes, cue = [], [], {}, "the task has just begun"
    for number, (seen, said) in enumerate(zip(messages[::2], messages[1::2], strict=False), 1):
        if (seen.role, said.role) != ("user", "assistant"):
            raise InputError(f"{chat.source}: at step {number}, the two roles don't take turns.")
        unlearned = said.unscored == ((0, len(said.content)),)
        if not (action := env.parse_action(said.content)):
            if unlearned and said is messages[-1]:
                break  # A last thought that was cut off.
            raise InputError(f'{chat.source}: step {number} has no line that starts "Action:".')
        # A turn with a reflection has a wrong action first. Its reasons go with it.
        last = turns.without_asides(said.content.rpartition(turns.REFLECTION)[2])
        thought = turns.without_markers(_THOUGHT.sub("", last.rpartition("Action:")[0]))
        if unlearned:
            mistakes[number - 1] = Slip(turns.plain_turn(thought, action), correctable=False)
        verb = turns.first_word(action)
        observations.append(env.agent_view(seen.content.removeprefix(turns.OBSERVATION).strip()))
        advice.append(Advice(thought, action, cue, f"the next step is often to {verb}"))
        cue = f"your last step was to {verb}"
    if len(advice) == len(mistakes):
        raise InputError(f"{chat.source}: it has no step to learn after its instruction.")
    return Recording(instruction, tuple(observations), tuple(advice), mistakes)


class Recorded(Environment, Expert):
    """Parses actions as `env` does, so that an agent is trained as it is tested."""

    name = "expert.data"

    def __init__(self, env: Environment, splits: Mapping[str, Mapping[str, Recording]]) -> None:
        self.splits, self._env, self._recordings = tuple(splits), env, splits

    def tasks(self, split: str) -> Sequence[str]:
        return list(self._recordings[split])

    def reset(self, task: str) -> str:
        self._recording = next(own[task] for own in self._recordings.values() if task in own)
        self._step = 0
        self.max_steps = len(self._recording.advice)
        return self._recording.observations[0]

    def step(self, action: str) -> Outcome:
        self._step += 1
        if self._step == self.max_steps:
            return Outcome("", 1.0, done=True, success=True)
        return Outcome(self._recording.observations[self._step])

    def instruction(self) -> str:
        return self._recording.instruction

    def parse_action(self, text: str) -> str | None:
        return self._env.parse_action(text)

    def shown_type(self, opening: str) -> str:
        return self._env.shown_type(opening)

    def expert(self) -> Expert:
        return self

    def advise(self) -> Advice:
        return self._recording.advice[self._step]

    def slip(self, rng: random.Random, rate: float) -> Slip | None:
        return self._recording.mistakes.get(self._step)
