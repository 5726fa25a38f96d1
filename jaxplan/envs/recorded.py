"""Recorded trajectories as an environment, so that they can stand in for its expert.

Whatever the agent does, it is shown the next recorded observation. So jaxplan can't tell whether
another action would also have worked, and counts any that differs from the log as a mistake.
"""

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence

from jaxplan.core import markup, replies, tools, turns
from jaxplan.core.decoration import FENCE
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Conversation, History, Message, Outcome, Slip, ToolCall


@dataclasses.dataclass(frozen=True)
class Recording:
    """One logged episode. `mistakes` has, by step, the turns that are read and not learned."""

    instruction: str
    observations: tuple[str, ...]
    advice: tuple[Advice, ...]
    mistakes: Mapping[int, Slip]


def recording(chat: Conversation, env: Environment, instruction: str | None) -> Recording:
    """Reads a chat's turns as thoughts and actions of `env`. A turn with neither is an error.

    With no `instruction` to stand in its place, the chat's own is kept.
    """
    messages = turns.after_instruction(chat.messages)
    if not (instruction := instruction or turns.instruction_of(chat.messages)):
        raise InputError(
            f"{chat.source}: each task of {env.name} has its own instruction. Start with that, "
            'and the reply "OK".'
        )
    observations, advice, mistakes, cue = [], [], {}, "the task has just begun"
    for number, (seen, said) in enumerate(zip(messages[::2], messages[1::2], strict=False), 1):
        if seen.role == "assistant" or said.role != "assistant":
            raise InputError(f"{chat.source}: at step {number}, the two roles don't take turns.")
        turn = _turn(said)
        if len(turn.tool_calls) > 1:
            raise InputError(
                f"{chat.source}: step {number} makes {len(turn.tool_calls)} calls at once, and a "
                "step of an episode has one action. Give each call a turn of its own."
            )
        action = env.parse_action(turn.text)
        if not action and said is messages[-1]:
            if not said.is_learned:
                break  # A last thought that was cut off.
            action = _final_answer(turn.text, messages, env)
        if not action:
            raise InputError(f"{chat.source}: step {number} {_why_no_action(turn, env)}")
        thought = _thought(turn)
        if not said.is_learned:
            mistakes[number - 1] = Slip(turns.plain_turn(thought, action), correctable=False)
        verb = turns.first_word(action)
        observations.append(env.agent_view(seen.content.removeprefix(turns.OBSERVATION).strip()))
        advice.append(Advice(thought, action, cue, f"the next step is often to {verb}"))
        cue = f"your last step was to {verb}"
    if len(advice) == len(mistakes):
        raise InputError(f"{chat.source}: it has no step to learn after its instruction.")
    return Recording(instruction, tuple(observations), tuple(advice), mistakes)


def _turn(said: Message) -> replies.ParsedReply:
    turn = replies.parse_turn(markup.with_calls(said.content, said.tool_calls))
    return dataclasses.replace(turn, reasoning=said.reasoning or turn.reasoning)


def _thought(turn: replies.ParsedReply) -> str:
    """What comes before the action, or else the turn's thinking."""
    # A turn with a reflection has a wrong action first. Its reasons go with it.
    last = turns.without_asides(turn.text.rpartition(turns.REFLECTION)[2])
    found = replies.labelled_action(last)
    before = found.before if found else last.rpartition(markup.CALL_OPEN)[0]
    words = replies.without_labels(before, "Thought").removeprefix(FENCE).strip()
    return turns.without_markers(words or turn.reasoning)


def _final_answer(text: str, chat: History, env: Environment) -> str | None:
    """Turns the plain words that end a log of tool calls into a call of `finish`."""
    if not (text and any(message.tool_calls for message in chat)):
        return None
    return env.parse_action(markup.with_calls("", [ToolCall(tools.FINISH, {"answer": text})]))


def _why_no_action(turn: replies.ParsedReply, env: Environment) -> str:
    if not turn.tool_calls:
        return 'has no line that starts "Action:".'
    return (
        f"calls the tool {turn.tool_calls[0].name!r}, and {env.name} takes no call as an action. "
        'Write the step as a line that starts "Action:", or learn the calls with `jaxplan sft`.'
    )


class Recorded(Environment, Expert):
    """Replays recordings, as their own expert. It parses actions as `env` does in the test."""

    name = "expert.data"

    def __init__(self, env: Environment, splits: Mapping[str, Mapping[str, Recording]]) -> None:
        self.splits, self._env, self._recordings = tuple(splits), env, splits

    def tasks(self, split: str) -> Sequence[str]:
        return list(self._recordings[split])

    def reset(self, task: str) -> str:
        self._recording = self._of(task)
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

    def task_type(self, task: str) -> str:
        return self.shown_type(self._of(task).observations[0])

    def near_enough(self, history: History, advice: Advice) -> Callable[[str], bool] | None:
        return self._env.near_enough(history, advice)

    def expert(self) -> Expert:
        return self

    def advise(self) -> Advice:
        return self._recording.advice[self._step]

    def slip(self, rng: random.Random, rate: float) -> Slip | None:
        return self._recording.mistakes.get(self._step)

    def _of(self, task: str) -> Recording:
        return next(own[task] for own in self._recordings.values() if task in own)
