"""The agent whose own first token says whether to act or to simulate, and its controls."""

import random
from collections.abc import Callable

from jaxplan.core import simulations, turns
from jaxplan.core.protocols import Agent
from jaxplan.core.records import History, Turn
from jaxplan.methods import AgentSetup
from jaxplan.methods.foresight.voice import Voice, may_simulate, tried_plans

# From the history at the start of a step to the chance that it is made to simulate, if it is.
Rate = Callable[[History], float | None]


def foresight_agent(voice: Voice, rate: Rate = lambda _: None) -> Agent:
    """A `rate` takes over the first choice of each step. The agent always decides when to stop."""

    async def act(history: History) -> Turn:
        if not may_simulate(history):
            return Turn(await voice.say(history, turns.THOUGHT))
        opening, is_new = "", simulations.step_start(history) == len(history) - 1
        if is_new and (chance := rate(history)) is not None:
            drawn = random.Random(turns.seed_of(history)).random()
            opening = turns.SIMULATION if drawn < chance else turns.THOUGHT
        text, tried = await voice.say(history, opening), tried_plans(history)
        # A greedy model that is told that its plan fails tends to ask about the same one again.
        if (plans := simulations.queries(text)) and set(plans) <= set(tried):
            text = await voice.new_query(history, tried, first=1)
        return Turn(text)

    return act


def stored_agent(setup: AgentSetup) -> Agent:
    return foresight_agent(Voice.of(setup), lambda _: setup.options.get("simulation_rate"))
