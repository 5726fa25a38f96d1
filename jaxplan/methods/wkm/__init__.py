"""WKM (Qiao et al. 2024, arXiv 2405.14205): a second model gives task and state knowledge."""

from jaxplan import AgentSpec, Column, Method
from jaxplan.methods.wkm.agent import AGENTS, WkmOptions
from jaxplan.methods.wkm.recipe import WkmRecipe

METHOD = Method(
    agents={name: AgentSpec(a, WkmOptions, reads_knowledge=True) for name, a in AGENTS.items()},
    recipes={"wkm": WkmRecipe},
    columns=[
        Column("gamma", "gamma", ".2f"),
        Column("lookups", "counts.lookups", ".1f"),
        Column("retrieved", "counts.retrieved", ".1f"),
        Column("steered", "counts.steered", ".2f"),
        Column("missing plans", "counts.missing_plans", ".2f"),
    ],
)
