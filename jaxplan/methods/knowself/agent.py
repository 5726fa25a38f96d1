"""KnowSelf at test time: the model's own tokens say whether to act, reflect or ask for a rule."""

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, LanguageModel, Sampling
from jaxplan.core.records import History, Message, Turn
from jaxplan.methods import AgentSetup
from jaxplan.methods.knowself.knowledge import load_selector
from jaxplan.methods.knowself.selectors import Selector


def knowself_agent(model: LanguageModel, selector: Selector, *, max_tokens: int) -> Agent:
    # Stopping where a rule would start means that the model never writes one itself.
    sampling = Sampling(max_tokens=max_tokens, stop=(turns.OBSERVATION, turns.KNOWLEDGE_OPEN))

    async def act(history: History) -> Turn:
        text = (await model.generate(history, sampling)).text
        if not text.lstrip().startswith(turns.KNOWLEDGE):
            return Turn(text, "slow" if turns.REFLECTION in text else "fast")
        rule = (await selector.select(history)).text
        opening = turns.knowledge_opening(rule)
        rest = await model.generate([*history, Message("assistant", opening)], sampling)
        return Turn(opening + rest.text, "knowledgeable", rule)

    return act


def stored_agent(setup: AgentSetup) -> Agent:
    return knowself_agent(setup.model, stored_selector(setup), max_tokens=setup.max_tokens)


def stored_selector(setup: AgentSetup) -> Selector:
    if setup.knowledge is None:
        raise InputError(
            "The method knowself needs rules. Give --model the workdir of a KnowSelf recipe, or "
            "point --config.eval.knowledge at its `knowledge` folder."
        )
    return load_selector(setup.knowledge, setup.teacher)
