"""Online RL: groups of episodes on one task, rewarded for winning and charged for help."""

from jaxplan import Method
from jaxplan.methods.rl.recipe import RlRecipe

METHOD = Method(recipes={"rl": RlRecipe})
