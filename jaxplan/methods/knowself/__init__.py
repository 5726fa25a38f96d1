"""KnowSelf (Qiao et al. 2025, arXiv 2504.03553): an agent learns when to reflect or to ask."""

from jaxplan import Agent, AgentSetup, AgentSpec, Column, Method
from jaxplan.methods.knowself.agent import KnowSelfOptions, selector_used, stored_agent
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.layout import LAYOUT_FILE
from jaxplan.methods.knowself.logs.recipe import LogsRecipe
from jaxplan.methods.knowself.prompted import prompted_agent
from jaxplan.methods.knowself.recipe import PARTS, KnowSelfRecipe
from jaxplan.methods.prompting import PromptingOptions


def _agent(setup: AgentSetup) -> Agent:
    is_from_logs = setup.own_knowledge and (setup.own_knowledge / LAYOUT_FILE).exists()
    return HandbookAgent.stored(setup) if is_from_logs else stored_agent(setup)


METHOD = Method(
    agents={
        "knowself": AgentSpec(_agent, KnowSelfOptions, reads_knowledge=True, details=selector_used),
        "knowself_prompted": AgentSpec(
            prompted_agent, PromptingOptions, reads_knowledge=True, details=selector_used
        ),
    },
    recipes={"knowself": KnowSelfRecipe, "knowself_logs": LogsRecipe},
    columns=[Column(part, part) for part in PARTS],
)
