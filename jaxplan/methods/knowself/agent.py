"""KnowSelf at test time: the model's own tokens say whether to act, reflect or ask for a rule."""

import dataclasses
from collections.abc import Callable

from jaxplan import Agent, AgentSetup, Help, History, InputError, LanguageModel, Sampling, Turn
from jaxplan.agents.plain import next_turn
from jaxplan.core import turns
from jaxplan.core.config import Section, Share
from jaxplan.core.replies import ParsedReply
from jaxplan.methods.knowself.knowledge import load_selector, selector_name
from jaxplan.methods.knowself.selectors import Selector

NEVER = -1e9


class KnowSelfOptions(Section):
    knowledge_bias: float = 0.0
    """A bias on the logit of `[Knowledge]` as a turn opens. -100 never asks, and 100 always."""
    knowledge_rate: Share | None = None
    """The chance that a step is made to ask for a rule. The other steps are barred from it."""


def knowself_agent(
    model: LanguageModel,
    selector: Selector,
    *,
    max_tokens: int,
    bias: Callable[[History], float] = lambda _: 0.0,
) -> Agent:
    """Makes the agent that asks for a rule when it chooses. `bias` is added to that logit."""
    # Stopping where a rule would start means that the model never writes one itself.
    sampling = Sampling(max_tokens=max_tokens, stop=(turns.STOP, turns.KNOWLEDGE_OPEN))

    async def act(history: History) -> Turn:
        opening_bias = (turns.KNOWLEDGE, amount) if (amount := bias(history)) else None
        first = dataclasses.replace(sampling, opening_bias=opening_bias)
        said = await next_turn(model, history, first)
        if not said.text.lstrip("*`").startswith(turns.KNOWLEDGE):
            return without_a_rule(said)
        rule = (await selector.select(history)).text
        opening = ParsedReply(turns.knowledge_opening(rule), said.reasoning)
        said = await next_turn(model, history, sampling, opening)
        return Turn(str(said), [Help("knowledge", answer=rule)])

    return act


def without_a_rule(said: ParsedReply) -> Turn:
    """A reflection's query is the first try, up to the token that asks for it."""
    first_try, asks, rest = said.text.partition(turns.REFLECTION)
    thought = rest.partition(turns.REFLECTION_CLOSE)[0].strip().removeprefix(turns.REFLECTION_OPEN)
    return Turn(str(said), [Help("reflection", first_try + asks, thought)] if asks else [])


def stored_agent(setup: AgentSetup) -> Agent:
    options = setup.options_as(KnowSelfOptions)

    def bias(history: History) -> float:
        if options.knowledge_rate is None:
            return options.knowledge_bias
        return -NEVER if turns.is_drawn(history, options.knowledge_rate) else NEVER

    selector = stored_selector(setup)
    return knowself_agent(setup.model, selector, max_tokens=setup.max_tokens, bias=bias)


def selector_used(setup: AgentSetup) -> dict[str, str]:
    has_teacher = setup.teacher is not None
    return (
        {"selector": selector_name(path, has_teacher=has_teacher)}
        if (path := setup.knowledge)
        else {}
    )


def stored_selector(setup: AgentSetup) -> Selector:
    if setup.knowledge is None:
        raise InputError(
            "The method knowself needs rules. Give --model the workdir of a KnowSelf recipe, or "
            "point --config.eval.knowledge at its `knowledge` folder."
        )
    return load_selector(setup.knowledge, setup.teacher)
