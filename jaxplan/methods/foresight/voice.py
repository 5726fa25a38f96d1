"""How the agents with a world model have their turns written."""

import dataclasses
from collections.abc import Collection
from typing import Self

from jaxplan import AgentSetup, History, LanguageModel, Message, Sampling
from jaxplan.agents.few_shot import Examples, FewShotOptions, examples_for, primed
from jaxplan.agents.plain import next_turn
from jaxplan.core import simulations, turns
from jaxplan.core.replies import ParsedReply

Plan = tuple[str, ...]

_MOST_DRAWS = 6


class VoiceOptions(FewShotOptions):
    prefill: bool = True
    """Writes a turn's first words for it. If false they are asked for, as some servers need."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Voice:
    """Writes an agent's turns. Without `prefill`, it asks for a turn's opening in words."""

    model: LanguageModel
    max_tokens: int = 256
    prefill: bool = True
    examples: Examples = lambda _: []

    @classmethod
    def of(cls, setup: AgentSetup) -> Self:
        prefill, examples = setup.options_as(VoiceOptions).prefill, examples_for(setup, 0)
        return cls(
            model=setup.model, max_tokens=setup.max_tokens, prefill=prefill, examples=examples
        )

    async def say(
        self, history: History, opening: str = "", draw: int = 0, until: tuple[str, ...] = ()
    ) -> str:
        """The next turn. The first `draw` is greedy, and the others are samples."""
        sampling = Sampling(max_tokens=self.max_tokens, stop=(*simulations.STOPS, *until))
        if draw:
            seed = turns.seed_of(history) + draw
            sampling = dataclasses.replace(sampling, temperature=1.0, seed=seed)
        asked = primed(history, self.examples(turns.task_of(history)))
        if opening and self.prefill:
            return str(await next_turn(self.model, asked, sampling, ParsedReply(opening)))
        if opening:
            asked = told(asked, f'Start your reply with "{opening}".')
        return str(await next_turn(self.model, asked, sampling))

    async def new_query(self, history: History, tried: Collection[Plan]) -> str:
        """A turn that simulates a plan not `tried` yet, if a few draws find one."""
        for draw in range(len(tried) * _MOST_DRAWS, (len(tried) + 1) * _MOST_DRAWS):
            text = await self.say(history, turns.SIMULATION, draw)
            if set(simulations.queries(text)).difference(tried):
                break
        return text


def told(history: History, words: str) -> list[Message]:
    return [*history[:-1], Message(history[-1].role, f"{history[-1].content}\n\n{words}")]


def tried_plans(history: History) -> list[Plan]:
    """The plans that were simulated since the last real observation."""
    asked = history[simulations.step_start(history) + 1 :: 2]
    return [plan for message in asked for plan in simulations.queries(message.content)]


def may_simulate(history: History) -> bool:
    offered = turns.SIMULATION in turns.instruction_of(history)
    return offered and not history[-1].content.endswith(simulations.NONE_LEFT)
