"""KnowSelf by prompting alone: the three kinds of turn are explained, and nothing is trained."""

from jaxplan.core import turns
from jaxplan.core.protocols import Agent, Sampling
from jaxplan.core.records import History, Message, Turn
from jaxplan.methods import AgentSetup
from jaxplan.methods.baselines.react import EXAMPLES
from jaxplan.methods.few_shot import examples_for, primed
from jaxplan.methods.knowself import prompts
from jaxplan.methods.knowself.agent import stored_selector


def prompted_agent(setup: AgentSetup) -> Agent:
    """The rule comes as a user's turn, because not every server can go on from an open one."""
    selector, examples = stored_selector(setup), examples_for(setup, EXAMPLES)
    sampling = Sampling(max_tokens=setup.max_tokens, stop=(turns.OBSERVATION, turns.KNOWLEDGE_OPEN))

    async def act(history: History) -> Turn:
        prompt = primed(history, examples(history[2].content), prompts.THREE_KINDS_OF_TURN)
        text = (await setup.model.generate(prompt, sampling)).text
        if turns.KNOWLEDGE not in text.partition("Action:")[0]:
            return Turn(text, "slow" if turns.REFLECTION in text else "fast")
        rule = (await selector.select(history)).text
        asked = Message("assistant", turns.KNOWLEDGE)
        given = Message("user", prompts.GIVE_RULE.format(rule=rule))
        rest = await setup.model.generate([*prompt, asked, given], sampling)
        return Turn(f"{turns.knowledge_opening(rule)}\n{rest.text}", "knowledgeable", rule)

    return act
