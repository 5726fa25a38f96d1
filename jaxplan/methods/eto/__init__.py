"""ETO (Song et al. 2024, arXiv 2403.02502): learning from the agent's own failed trajectories."""

from jaxplan import Method
from jaxplan.methods.eto.recipe import EtoRecipe

METHOD = Method(recipes={"eto": EtoRecipe})
