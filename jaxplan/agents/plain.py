"""The agent that thinks and acts, with no help."""

from jaxplan.agents.setup import AgentSetup
from jaxplan.core import replies, turns
from jaxplan.core.protocols import Agent, LanguageModel, Sampling
from jaxplan.core.records import History, Turn
from jaxplan.core.replies import ParsedReply


def plain_agent(setup: AgentSetup) -> Agent:
    """Makes the agent whose turn is just the model's reply to the history."""
    sampling = Sampling(max_tokens=setup.max_tokens, stop=(turns.STOP,))

    async def act(history: History) -> Turn:
        return Turn(str(await next_turn(setup.model, history, sampling)))

    return act


async def next_turn(
    model: LanguageModel, history: History, sampling: Sampling, start: ParsedReply | None = None
) -> ParsedReply:
    """The model's own turn, which goes on from `start` if that is given."""
    if start is None:
        return replies.parse_turn((await model.generate(history, sampling)).text)
    rest = await model.generate([*history, start.message()], sampling)
    return replies.continued(start, rest.text)
