"""KnowAgent (Zhu et al. 2024, arXiv 2403.03101): planning along paths of allowed actions."""

from jaxplan import AgentSpec, Column, Method
from jaxplan.agents.few_shot import FewShotOptions
from jaxplan.methods.knowagent.agent import knowagent_agent
from jaxplan.methods.knowagent.recipe import KnowAgentRecipe

METHOD = Method(
    agents={"knowagent": AgentSpec(knowagent_agent, FewShotOptions, reads_knowledge=True)},
    recipes={"knowagent": KnowAgentRecipe},
    columns=[
        Column("misordered", "misordered_rate", ".1%"),
        Column("no path", "counts.turns_without_a_path", ".2f"),
    ],
)
