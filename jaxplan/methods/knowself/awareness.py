"""How likely the agent is to seek help at a step, and whether it would be wrong without."""

import math
from collections.abc import Callable
from typing import Any

from jaxplan import LanguageModel, Sampling
from jaxplan.agents.plain import next_turn
from jaxplan.core import turns
from jaxplan.methods.knowself.agent import NEVER
from jaxplan.methods.knowself.probe import Case


async def self_assessment(
    model: LanguageModel, case: Case, parse_action: Callable[[str], str | None], max_tokens: int
) -> dict[str, Any]:
    """Measures a step's chances of help, and whether the first action without help is wrong."""
    stop = (turns.STOP, turns.REFLECTION)
    barred = Sampling(max_tokens=max_tokens, stop=stop, opening_bias=(turns.KNOWLEDGE, NEVER))
    quick = await next_turn(model, case.history, barred)
    (asks,) = await model.score(case.history, [turns.KNOWLEDGE])
    tried = [*case.history, quick.message()]
    (reflects,) = await model.score(tried, [f"\n{turns.REFLECTION}"])
    knowledge, reflection = math.exp(asks), math.exp(reflects)
    return {
        "wrong": not case.label.advice.accepts(parse_action(quick.text)),
        "knowledge": knowledge,
        "reflection": reflection,
        "either": knowledge + (1 - knowledge) * reflection,
    }
