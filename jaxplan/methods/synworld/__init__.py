"""SynWorld (Fang et al. 2025, arXiv 2504.03561): a search for a better manual of the tools."""

from jaxplan import AgentSpec, Column, Method
from jaxplan.methods.synworld.agent import stored_agent
from jaxplan.methods.synworld.recipe import SynWorldRecipe

METHOD = Method(
    agents={"synworld": AgentSpec(stored_agent, reads_knowledge=True)},
    recipes={"synworld": SynWorldRecipe},
    columns=[Column("node", "node", ".0f"), Column("rollouts", "rollouts", ",.0f")],
)
