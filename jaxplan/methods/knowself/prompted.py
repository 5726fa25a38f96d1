"""KnowSelf by prompting alone: the three kinds of turn are explained, and nothing is trained."""

import dataclasses
from collections.abc import Mapping
from typing import Self

from jaxplan import AgentSetup, Help, History, LanguageModel, Message, Sampling, Turn
from jaxplan.agents.few_shot import Examples, examples_for, primed
from jaxplan.agents.plain import next_turn
from jaxplan.core import replies, turns
from jaxplan.methods.knowself import prompts
from jaxplan.methods.knowself.agent import stored_selector, without_a_rule
from jaxplan.methods.knowself.selectors import Selector, for_task
from jaxplan.methods.react.agent import EXAMPLES


@dataclasses.dataclass(frozen=True)
class PromptedAgent:
    """Its rule comes as a user's turn, because not every server continues an open one."""

    model: LanguageModel
    selector: Selector
    examples: Examples
    sampling: Sampling

    def with_knowledge(self, entries: Mapping[str, str] | None) -> Self:
        return dataclasses.replace(self, selector=for_task(self.selector, entries))

    async def __call__(self, history: History) -> Turn:
        prompt = primed(history, self.examples(turns.task_of(history)), prompts.THREE_KINDS_OF_TURN)
        said = await next_turn(self.model, prompt, self.sampling)
        before, asks, _ = said.text.partition(turns.KNOWLEDGE)
        if not asks or turns.labelled_action(before):
            return without_a_rule(said)
        rule = (await self.selector.select(history)).text
        asked = Message("assistant", turns.KNOWLEDGE)
        given = Message("user", prompts.GIVE_RULE.format(rule=rule))
        rest = await self.model.generate([*prompt, asked, given], self.sampling)
        text = replies.prefixed(turns.knowledge_opening(rule), rest.text)
        return Turn(text, [Help("knowledge", answer=rule)])


def prompted_agent(setup: AgentSetup) -> PromptedAgent:
    selector, examples = stored_selector(setup), examples_for(setup, EXAMPLES)
    sampling = Sampling(max_tokens=setup.max_tokens, stop=(turns.STOP, turns.KNOWLEDGE_OPEN))
    return PromptedAgent(setup.model, selector, examples, sampling)
