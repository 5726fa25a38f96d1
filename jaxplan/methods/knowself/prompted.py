"""KnowSelf by prompting alone: the three kinds of turn are explained, and nothing is trained."""

from jaxplan import Agent, AgentSetup, Help, History, Message, Sampling, Turn
from jaxplan.agents.few_shot import examples_for, primed
from jaxplan.agents.plain import next_turn
from jaxplan.core import replies, turns
from jaxplan.methods.knowself import prompts
from jaxplan.methods.knowself.agent import stored_selector, without_a_rule
from jaxplan.methods.react.agent import EXAMPLES


def prompted_agent(setup: AgentSetup) -> Agent:
    """Makes the prompted agent. Its rule is a user's turn, as not all servers continue one."""
    selector, examples = stored_selector(setup), examples_for(setup, EXAMPLES)
    sampling = Sampling(max_tokens=setup.max_tokens, stop=(turns.STOP, turns.KNOWLEDGE_OPEN))

    async def act(history: History) -> Turn:
        prompt = primed(history, examples(turns.task_of(history)), prompts.THREE_KINDS_OF_TURN)
        said = await next_turn(setup.model, prompt, sampling)
        before, asks, _ = said.text.partition(turns.KNOWLEDGE)
        if not asks or turns.labelled_action(before):
            return without_a_rule(said)
        rule = (await selector.select(history)).text
        asked = Message("assistant", turns.KNOWLEDGE)
        given = Message("user", prompts.GIVE_RULE.format(rule=rule))
        rest = await setup.model.generate([*prompt, asked, given], sampling)
        text = replies.prefixed(turns.knowledge_opening(rule), rest.text)
        return Turn(text, [Help("knowledge", answer=rule)])

    return act
