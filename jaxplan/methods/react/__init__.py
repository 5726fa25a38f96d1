"""ReAct (Yao et al. 2023, arXiv 2210.03629): a thought and an action, after worked examples."""

from jaxplan import AgentSpec, Method
from jaxplan.methods.prompting import PromptingOptions
from jaxplan.methods.react.agent import react_agent
from jaxplan.methods.react.recipe import PromptedRecipe

METHOD = Method(
    agents={"react": AgentSpec(react_agent, PromptingOptions)}, recipes={"prompted": PromptedRecipe}
)
