"""What the visual questions share: one answer in the real episode, a camera in an imagined one."""

import abc
import copy
import dataclasses
from collections.abc import Sequence
from typing import Self

from jaxplan.core import replies, turns
from jaxplan.core.protocols import Environment, Expert
from jaxplan.core.records import Advice, Outcome
from jaxplan.envs.questions.answers import LETTERS, chosen, chosen_in_turn, plain

_INSTRUCTION = """\
Answer a question about one or more images by choosing an option. Reply with a line that starts \
with "Thought:" and then a line that starts with "Action:" and gives the option's letter. Your \
first answer is final."""


@dataclasses.dataclass(frozen=True)
class Question:
    """A question whose `images` are embedded as text. `answer` is an index of `options`."""

    text: str
    images: tuple[str, ...]
    options: tuple[str, ...]
    answer: int

    @property
    def letters(self) -> tuple[str, ...]:
        return tuple(LETTERS[: len(self.options)])

    def __str__(self) -> str:
        options = map("{}. {}".format, self.letters, self.options)
        return "\n".join([*self.images, self.text, *options])


class VisualQuestions(Environment):
    """A subclass gives `name`, `splits`, `tasks`, `question`, `camera_actions` and `view`.

    A camera action is in lower case, with no semicolon or comma. `example_plan` shows some.
    Copies are shallow, so a subclass changes nothing in place after `question` has returned.
    """

    max_steps = 3  # A turn that is refused or malformed leaves room for an answer.
    camera_actions: tuple[str, ...]
    example_plan: tuple[str, ...] = ("turn left", "move forward")
    asked = Question("", (), (), 0)

    @abc.abstractmethod
    def question(self, task: str) -> Question:
        """Makes a task's question. `reset` keeps it in `asked`, and the task's name in `task`."""

    @abc.abstractmethod
    def view(self, moves: Sequence[str]) -> str:
        """The embedded image that is seen after these camera actions, from the task's start."""

    def reset(self, task: str) -> str:
        self.task, self.asked = task, self.question(task)
        self._ended: Outcome | None = None
        self._moves: tuple[str, ...] = ()
        self._is_imagined = False
        return str(self.asked)

    def step(self, action: str) -> Outcome:
        return self._move_camera(plain(action)) if self._is_imagined else self._answer(action)

    def instruction(self) -> str:
        return _INSTRUCTION

    def parse_action(self, text: str) -> str | None:
        if not (action := turns.last_action(text)):
            # Small vision models reply with just "B", however often they are told the form.
            said = turns.without_asides(replies.parse_turn(text).text)
            place = chosen_in_turn(said, self.asked.options)
            return None if place is None else LETTERS[place]
        # An option may read "turn left" too. In a plan, that must stay a camera action.
        place = None if plain(action) in self.camera_actions else chosen(action, self.asked.options)
        return (plain(action) or None) if place is None else LETTERS[place]

    def admissible_actions(self) -> Sequence[str]:
        return self.camera_actions if self._is_imagined else self.asked.letters

    def clone(self) -> Self:
        return copy.copy(self)

    def imagined(self, seed: int) -> Self:
        twin = self.clone()
        twin._is_imagined = True
        return twin

    def simulation_note(self) -> str:
        return f"A simulation moves the camera, with any of: {', '.join(self.camera_actions)}."

    def expert(self) -> Expert:
        return _AnswerKey(self)

    def _answer(self, action: str) -> Outcome:
        if self._ended:
            return self._ended
        if (place := chosen(action, self.asked.options)) is None:
            is_move = plain(action) in self.camera_actions
            fault = "The real camera can't move." if is_move else "That is no answer."
            wanted = f"Give one option's letter: {', '.join(self.asked.letters)}."
            return Outcome(f"{fault} {wanted}", valid=False)
        won = place == self.asked.answer
        verdict = "That is right." if won else "That is wrong."
        self._ended = Outcome(verdict, reward=float(won), done=True, success=won)
        return self._ended

    def _move_camera(self, action: str) -> Outcome:
        if action not in self.camera_actions:
            wanted = f"Give any of: {', '.join(self.camera_actions)}."
            return Outcome(f"A simulation only moves the camera. {wanted}", valid=False)
        self._moves = (*self._moves, action)
        return Outcome(f"The view:\n{self.view(self._moves)}")


class _AnswerKey(Expert):
    def __init__(self, env: VisualQuestions) -> None:
        self._env = env

    def advise(self) -> Advice:
        asked = self._env.asked
        thought = f"The option that fits is: {asked.options[asked.answer].rstrip('.')}."
        letter = asked.letters[asked.answer]
        return Advice(thought, letter, "the images settle the question", "give the option's letter")

    def critique(self, action: str | None) -> str:
        is_option = action in self._env.asked.letters
        return f"Option {action} does not fit the images." if is_option else "Give a letter."
