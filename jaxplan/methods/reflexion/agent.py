"""An agent that writes a lesson from a lost episode, and tries the task again with it."""

import dataclasses
from typing import Self

from jaxplan import Agent, AgentSetup, Episode, Help, History, LanguageModel, Turn
from jaxplan.core import turns
from jaxplan.core.asking import ask, numbered, prose
from jaxplan.methods.prompting import PromptingOptions
from jaxplan.methods.react.agent import react_agent

# The prompts are model-written.
_REFLECT = """\
You tried this task and did not finish it.

{episode}

Your lessons from earlier attempts:
{lessons}

In two or three sentences, say what went wrong and what you will do differently next time."""
_LESSONS = "You have tried this task before. Your lessons:\n{lessons}\n\n{opening}"

_LESSONS_KEPT, _LESSON_TOKENS = 3, 256


@dataclasses.dataclass(frozen=True)
class Reflexion:
    actor: Agent
    critic: LanguageModel
    attempts_left: int
    lessons: tuple[str, ...] = ()

    async def __call__(self, history: History) -> Turn:
        if not self.lessons:
            return await self.actor(history)
        reminder = _LESSONS.format(lessons=numbered(self.lessons), opening=turns.task_of(history))
        turn = await self.actor(turns.with_task(history, reminder))
        is_first = turns.task_start(history) == len(history) - 1
        return Turn(turn.text, [Help("reflection", answer=self.lessons[-1] if is_first else None)])

    async def retry(self, lost: Episode) -> Self | None:
        """Returns the agent with one more lesson. None if it has no attempt or no new lesson."""
        if self.attempts_left == 1:
            return None
        prompt = _REFLECT.format(episode=lost, lessons=numbered(self.lessons))
        lesson = await ask(
            self.critic, prompt, prose, about="a lesson", max_tokens=_LESSON_TOKENS, in_episode=True
        )
        if lesson is None:
            return None
        lessons = (*self.lessons, lesson)[-_LESSONS_KEPT:]
        return dataclasses.replace(self, attempts_left=self.attempts_left - 1, lessons=lessons)


def reflexion_agent(setup: AgentSetup) -> Reflexion:
    attempts = setup.options_as(PromptingOptions).attempts
    return Reflexion(react_agent(setup), setup.teacher or setup.model, attempts)
