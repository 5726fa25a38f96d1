"""The agent that thinks and acts, with no help."""

from jaxplan.core import turns
from jaxplan.core.protocols import Agent, Sampling
from jaxplan.core.records import History, Turn
from jaxplan.methods import AgentSetup


def plain_agent(setup: AgentSetup) -> Agent:
    sampling = Sampling(max_tokens=setup.max_tokens, stop=(turns.OBSERVATION,))

    async def act(history: History) -> Turn:
        return Turn((await setup.model.generate(history, sampling)).text)

    return act
