"""The agent with no help, which any model can be played as."""

from jaxplan import AgentSpec, Method, plain_agent

METHOD = Method(agents={"plain": AgentSpec(plain_agent)})
