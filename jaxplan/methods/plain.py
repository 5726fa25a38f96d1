"""The agent that thinks and acts, with no help."""

from jaxplan.core import turns
from jaxplan.core.protocols import Agent, LanguageModel, Sampling
from jaxplan.core.records import History, Turn


def plain_agent(model: LanguageModel, *, max_tokens: int = 256) -> Agent:
    sampling = Sampling(max_tokens=max_tokens, stop=(turns.OBSERVATION,))

    async def act(history: History) -> Turn:
        return Turn((await model.generate(history, sampling)).text)

    return act
