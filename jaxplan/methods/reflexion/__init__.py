"""Reflexion (Shinn et al. 2023, arXiv 2303.11366): after a loss, a lesson and another attempt."""

from jaxplan import AgentSpec, Method
from jaxplan.methods.prompting import PromptingOptions
from jaxplan.methods.reflexion.agent import reflexion_agent

METHOD = Method(agents={"reflexion": AgentSpec(reflexion_agent, PromptingOptions)})
