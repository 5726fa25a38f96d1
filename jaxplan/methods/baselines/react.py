"""ReAct (Yao et al. 2023, arXiv 2210.03629): thought and action, after worked examples."""

from jaxplan.core import turns
from jaxplan.core.protocols import Agent
from jaxplan.core.records import History, Turn
from jaxplan.methods import AgentSetup
from jaxplan.methods.few_shot import examples_for, primed
from jaxplan.methods.plain import plain_agent

EXAMPLES = 2


def react_agent(setup: AgentSetup) -> Agent:
    plain, examples = plain_agent(setup), examples_for(setup, EXAMPLES)

    async def act(history: History) -> Turn:
        return await plain(primed(history, examples(turns.task_of(history))))

    return act
