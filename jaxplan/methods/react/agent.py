"""The plain agent, shown the expert's episodes on tasks of the same type first."""

from jaxplan.agents.few_shot import examples_for, primed
from jaxplan.agents.plain import plain_agent
from jaxplan.agents.setup import AgentSetup
from jaxplan.core import turns
from jaxplan.core.protocols import Agent
from jaxplan.core.records import History, Turn

EXAMPLES = 2


def react_agent(setup: AgentSetup) -> Agent:
    plain, examples = plain_agent(setup), examples_for(setup, EXAMPLES)

    async def act(history: History) -> Turn:
        return await plain(primed(history, examples(turns.task_of(history))))

    return act
