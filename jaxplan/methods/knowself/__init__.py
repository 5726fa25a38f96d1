"""KnowSelf (Qiao et al. 2025, arXiv 2504.03553): an agent learns when to reflect or to ask."""

from jaxplan import AgentSpec, Column, Method
from jaxplan.methods.knowself.agent import KnowSelfOptions, selector_used, stored_agent
from jaxplan.methods.knowself.prompted import prompted_agent
from jaxplan.methods.knowself.recipe import PARTS, KnowSelfRecipe
from jaxplan.methods.prompting import PromptingOptions

METHOD = Method(
    agents={
        "knowself": AgentSpec(
            stored_agent, KnowSelfOptions, reads_knowledge=True, details=selector_used
        ),
        "knowself_prompted": AgentSpec(
            prompted_agent, PromptingOptions, reads_knowledge=True, details=selector_used
        ),
    },
    recipes={"knowself": KnowSelfRecipe},
    columns=[Column(part, part) for part in PARTS],
)
