"""The plain agent, shown the expert's episodes on tasks of the same type first."""

from jaxplan import Agent, AgentSetup, History, Turn, plain_agent
from jaxplan.agents.few_shot import examples_for, primed
from jaxplan.core import turns

EXAMPLES = 2


def react_agent(setup: AgentSetup) -> Agent:
    plain, examples = plain_agent(setup), examples_for(setup, EXAMPLES)

    async def act(history: History) -> Turn:
        return await plain(primed(history, examples(turns.task_of(history))))

    return act
