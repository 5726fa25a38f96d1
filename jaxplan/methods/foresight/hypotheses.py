"""Multi-hypothesis simulation: propose several plans, simulate each, choose."""

from pydantic import PositiveInt

from jaxplan import Agent, AgentSetup, History, Turn
from jaxplan.core import simulations, turns
from jaxplan.methods.foresight.voice import Voice, VoiceOptions, may_simulate, tried_plans


class HypothesesOptions(VoiceOptions):
    hypotheses: PositiveInt = 3
    """The plans that are proposed and simulated before each action, up to `world.calls`."""


def hypotheses_agent(setup: AgentSetup) -> Agent:
    """Makes an agent that proposes each plan blind to the others' results, and then chooses."""
    voice, count = Voice.of(setup), setup.options_as(HypothesesOptions).hypotheses

    async def act(history: History) -> Turn:
        start = simulations.step_start(history)
        proposed = (len(history) - 1 - start) // 2
        if proposed < count and may_simulate(history):
            return Turn(await voice.new_query(history[: start + 1], tried_plans(history)))
        return Turn(await voice.say(history, turns.THOUGHT))

    return act
