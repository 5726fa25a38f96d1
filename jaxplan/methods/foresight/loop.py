"""The study's proposed loop: a decider, a reflector, and a memory that outlasts each branch.

The memory is written into the turns' reflections, so an episode's record holds all of it.
"""

import re

from jaxplan import Agent, AgentSetup, Help, History, Turn
from jaxplan.core import images, replies, simulations, turns
from jaxplan.methods.foresight import prompts
from jaxplan.methods.foresight.voice import Voice, may_simulate, told

_NOTE = re.compile(f"{turns.REFLECTION_OPEN}(.*?){turns.REFLECTION_CLOSE}")
_NOTES_KEPT = 6


def loop_agent(setup: AgentSetup) -> Agent:
    voice = Voice.of(setup)

    async def act(history: History) -> Turn:
        is_new = simulations.step_start(history) == len(history) - 1
        note = ""
        if question := _reflectors_question(history, is_new):
            reply = await voice.say(told(history, question))
            note = turns.without_markers(images.without(replies.plain_answer(reply)))
            note = note or prompts.NO_NOTE
        memory = _memory(history, note)
        if not may_simulate(history):
            text = await voice.say(told(history, f"{memory}\n{prompts.ACT}"), turns.THOUGHT)
        elif is_new:
            text = await voice.say(told(history, f"{memory}\n{prompts.TEST}"), turns.SIMULATION)
        else:
            text = await voice.say(told(history, f"{memory}\n{prompts.TEST_OR_ACT}"))
        if not question:
            return Turn(text)
        text = replies.prefixed(turns.reflection(note), text)
        return Turn(text, [Help("reflection", question, note)])

    return act


def _reflectors_question(history: History, is_new: bool) -> str | None:
    if not _notes(history):
        return prompts.GOAL
    if not is_new:
        return prompts.READ
    was_predicted = history[-3].content.startswith(simulations.PREDICTION)
    return prompts.COMPARE if was_predicted else None


def _notes(history: History) -> list[str]:
    said = (message.content for message in history if message.role == "assistant")
    return [found[1] for text in said if (found := _NOTE.search(text))]


def _memory(history: History, latest: str) -> str:
    """Writes out the latest notes, after the first, which is the goal and is always kept."""
    notes = _notes(history)
    goal, *others = [*notes, latest] if latest else notes
    return "\n".join([prompts.MEMORY.format(goal=goal), *(f"- {n}" for n in others[-_NOTES_KEPT:])])
