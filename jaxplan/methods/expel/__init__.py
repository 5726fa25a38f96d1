"""ExpeL (Zhao et al. 2024, arXiv 2308.10144): insights from practice, and similar successes."""

from jaxplan import AgentSpec, Method
from jaxplan.methods.expel.agent import expel_agent, gather_experience
from jaxplan.methods.prompting import PromptingOptions

_AGENT = AgentSpec(expel_agent, PromptingOptions, reads_knowledge=True, prepare=gather_experience)
METHOD = Method(agents={"expel": _AGENT})
