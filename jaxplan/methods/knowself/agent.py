"""KnowSelf at test time: the model's tokens say whether to act, reflect or ask for knowledge."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Self

from jaxplan import AgentSetup, Help, History, InputError, LanguageModel, Sampling, Turn
from jaxplan.agents.plain import next_turn
from jaxplan.agents.setup import environment
from jaxplan.core import turns
from jaxplan.core.config import Section, Share
from jaxplan.core.progress import warn_once
from jaxplan.core.replies import ParsedReply
from jaxplan.methods.knowself.guides import GuidedSelector, load_guides
from jaxplan.methods.knowself.knowledge import load_selector, selector_name
from jaxplan.methods.knowself.released import Released, is_a_checkout
from jaxplan.methods.knowself.selectors import Selector, WrongSelector, for_task

NEVER = -1e9
_QUERY_WORDS = 16


class KnowSelfOptions(Section):
    knowledge_bias: float = 0.0
    """A bias on the logit of `[Knowledge]` as a turn opens. -100 never asks, and 100 always."""
    knowledge_rate: Share | None = None
    """The chance that a step is made to ask for a rule. The other steps are barred from it."""
    min_confidence: Share | None = None
    """Asks just when the turn that it would write without help is less likely than this."""
    wrong_entry: bool = False
    """Answers each query with another entry than the selector's, as a control."""


@dataclasses.dataclass(frozen=True)
class KnowSelfAgent:
    """Asks by opening its turn with `[Knowledge]` and a query, which may be empty.

    An `instruction` takes the place of the environment's.
    """

    model: LanguageModel
    selector: Selector
    _: dataclasses.KW_ONLY
    max_tokens: int
    options: KnowSelfOptions = dataclasses.field(default_factory=KnowSelfOptions)
    temperature: float = 0.0
    instruction: str = ""

    def with_knowledge(self, entries: Mapping[str, str] | None) -> Self:
        return dataclasses.replace(self, selector=for_task(self.selector, entries))

    async def __call__(self, history: History) -> Turn:
        options = self.options
        if self.instruction:
            history = turns.with_instruction(history, self.instruction)
        if options.min_confidence is not None:
            alone = await self.alone(history)
            is_sure = await confidence(self.model, history, alone.text) >= options.min_confidence
            return alone if is_sure else await self._turn(history, -NEVER)
        if options.knowledge_rate is not None:
            asks = turns.is_drawn(history, options.knowledge_rate)
            return await self._turn(history, -NEVER if asks else NEVER)
        return await self._turn(history, options.knowledge_bias)

    async def alone(self, history: History, draw: int = 0) -> Turn:
        """Its turn when it may not ask. `draw` 0 is its usual one, and the others are samples."""
        agent = dataclasses.replace(self, temperature=1.0) if draw else self
        return await agent._turn(history, NEVER, draw)

    async def look_up(self, history: History, query: str, reasoning: str = "") -> Turn:
        """Its turn once it has asked with this query."""
        selector = WrongSelector(self.selector) if self.options.wrong_entry else self.selector
        entry = (await selector.select(history, query=query)).text
        opening = ParsedReply(turns.knowledge_opening(entry, query), reasoning)
        said = await next_turn(self.model, history, self._sampling(history), opening)
        return Turn(str(said), [Help("knowledge", query, entry)])

    async def _turn(self, history: History, bias: float, draw: int = 0) -> Turn:
        opening_bias = (turns.KNOWLEDGE, bias) if bias else None
        sampling = dataclasses.replace(self._sampling(history, draw), opening_bias=opening_bias)
        said = await next_turn(self.model, history, sampling)
        if (query := query_in(said.text)) is None:
            return without_a_rule(said)
        return await self.look_up(history, query, said.reasoning)

    def _sampling(self, history: History, draw: int = 0) -> Sampling:
        return Sampling(
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            seed=turns.seed_of(history) + draw if self.temperature else 0,
            stop=(turns.STOP, turns.KNOWLEDGE_OPEN),  # So the model never writes an entry itself.
        )


def query_in(text: str) -> str | None:
    """The query of a turn that opens by asking, and None for any other."""
    before, asks, rest = text.partition(turns.KNOWLEDGE)
    if not asks or before.strip("*`"):
        return None
    words = turns.without_markers(rest.partition("\n")[0]).strip("*` ").split()
    return " ".join(words[:_QUERY_WORDS])


async def confidence(model: LanguageModel, history: History, turn: str) -> float:
    """The probability of a turn, given that the model does not ask."""
    whole, asking = await model.score(history, [turn, turns.KNOWLEDGE])
    return min(1.0, math.exp(whole) / max(-math.expm1(asking), 1e-6))


def without_a_rule(said: ParsedReply) -> Turn:
    """A reflection's query is the first try, up to the token that asks for it."""
    first_try, asks, rest = said.text.partition(turns.REFLECTION)
    thought = rest.partition(turns.REFLECTION_CLOSE)[0].strip().removeprefix(turns.REFLECTION_OPEN)
    return Turn(str(said), [Help("reflection", first_try + asks, thought)] if asks else [])


def stored_agent(setup: AgentSetup) -> KnowSelfAgent:
    released = _released(setup)
    return KnowSelfAgent(
        setup.model,
        stored_selector(setup),
        max_tokens=setup.max_tokens,
        options=setup.options_as(KnowSelfOptions),
        instruction=released.instruction if released else "",
    )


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
    released, own = _released(setup), setup.own_knowledge
    selector = load_selector(released.rules if released else setup.knowledge, setup.teacher)
    guides = released.guides if released else load_guides(own or setup.knowledge)
    if guides and setup.make_env:
        return GuidedSelector(selector, guides, setup.make_env().shown_type)
    if guides:
        warn_once(
            "With no --env to tell a task's type, the agent gets a rule in place of its guide."
        )
    return selector


def _released(setup: AgentSetup) -> Released | None:
    path = setup.knowledge
    return Released.read(path, environment(setup)) if path and is_a_checkout(path) else None
