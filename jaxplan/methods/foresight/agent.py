"""The agent whose own first token says whether to act or to simulate, and its controls."""

from collections.abc import Callable

from jaxplan import Agent, AgentSetup, History, Share, Turn
from jaxplan.core import simulations, turns
from jaxplan.methods.foresight.voice import Voice, VoiceOptions, may_simulate, tried_plans

# From the history at the start of a step to the chance that it is made to simulate, if it is.
Rate = Callable[[History], float | None]


class ForesightOptions(VoiceOptions):
    simulation_rate: Share | None = None
    """The chance that a step is made to simulate. The other steps are barred from it."""
    afresh: bool = True
    """Samples each further plan from the step's start, before the predictions were read."""


def foresight_agent(voice: Voice, rate: Rate = lambda _: None, *, afresh: bool = True) -> Agent:
    """A `rate` takes over the first choice of each step. The agent always decides when to stop.

    `afresh` draws each further plan from the step's start, as a hypothesis. A small model that
    has read a prediction plans from that board, or repeats the plan that failed.
    """

    async def act(history: History) -> Turn:
        if not may_simulate(history):
            return Turn(await voice.say(history, turns.THOUGHT))
        start, tried = simulations.step_start(history), tried_plans(history)
        if start == len(history) - 1:
            return Turn(await voice.say(history, _opening(history, rate(history))))
        if afresh:
            text = await voice.say(history, until=(turns.SIMULATION,))
            acts = turns.last_action(text) is not None
            return Turn(text if acts else await voice.new_query(history[: start + 1], tried))
        text = await voice.say(history)
        is_repeated = (plans := simulations.queries(text)) and set(plans) <= set(tried)
        return Turn(await voice.new_query(history, tried) if is_repeated else text)

    return act


def stored_agent(setup: AgentSetup) -> Agent:
    own = setup.options_as(ForesightOptions)
    return foresight_agent(Voice.of(setup), lambda _: own.simulation_rate, afresh=own.afresh)


def _opening(history: History, chance: float | None) -> str:
    if chance is None:
        return ""
    return turns.SIMULATION if turns.is_drawn(history, chance) else turns.THOUGHT
