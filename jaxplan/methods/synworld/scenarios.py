"""Makes up tasks that need several tools, and drops those too like an earlier one."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence

from jaxplan import JaxplanError, LanguageModel
from jaxplan.core import replies, usage
from jaxplan.core.asking import ask
from jaxplan.core.progress import Progress, logger
from jaxplan.core.tools import Scenario, Tool, one_line
from jaxplan.knowledge.similarity import TextIndex, rouge_l
from jaxplan.methods.synworld import prompts

# (gold tools, those offered with them, random numbers) -> scenarios for them
Writer = Callable[[tuple[str, ...], tuple[str, ...], random.Random], Awaitable[list[Scenario]]]

SIMILARITIES: dict[str, Callable[[str, Sequence[str]], float]] = {
    "rouge": lambda text, others: max(rouge_l(text, other) for other in others),
    "tfidf": lambda text, others: float(TextIndex(others, text).similarities(text).max()),
}
PER_SUBSET = 3
_SUBSET_SIZES, _MAX_CONCURRENCY, _PATIENCE = (2, 3), 8, 5
_LABELS = r"(?:scenario \d+\W{1,6})?Background|Goal"


async def synthesise(
    groups: Sequence[tuple[str, ...]],
    write: Writer,
    *,
    count: int,
    similarity: str = "rouge",
    threshold: float = 0.6,
    seed: int = 0,
) -> list[Scenario]:
    """Takes the groups of tools in turn, and gives up when it finds nothing new for a while."""
    kept: list[Scenario] = []
    turn, progress = itertools.cycle(groups), Progress("scenarios", count)
    dropped, fruitless, numbers = 0, 0, itertools.count()

    def subset(number: int) -> Awaitable[list[Scenario]]:
        rng, group = random.Random(f"scenario {seed} {number}"), next(turn)
        return write(
            tuple(rng.sample(group, min(rng.choice(_SUBSET_SIZES), len(group)))), group, rng
        )

    while len(kept) < count and fruitless < _PATIENCE * _MAX_CONCURRENCY:
        asked = [subset(next(numbers)) for _ in range(min(_MAX_CONCURRENCY, count - len(kept)))]
        fruitless += len(asked)
        for new in itertools.chain.from_iterable(await asyncio.gather(*asked)):
            if kept and SIMILARITIES[similarity](str(new), list(map(str, kept))) > threshold:
                dropped += 1
            elif len(kept) < count:
                kept.append(new)
                fruitless = 0
                progress.advance()
    usage.add(near_duplicates=dropped)
    logger.info(f"  dropped {dropped} near-duplicates")
    if not kept:
        raise JaxplanError("The teacher wrote no usable scenario. Use a stronger teacher.")
    if len(kept) < count:
        logger.warning(
            f"Only {len(kept)} of {count} scenarios were usable and distinct. For more, raise "
            "synworld.threshold or use a stronger teacher."
        )
    return kept


def llm_writer(
    teacher: LanguageModel, tools: Mapping[str, Tool], material: Callable[[random.Random], str]
) -> Writer:
    async def write(
        gold: tuple[str, ...], offered: tuple[str, ...], rng: random.Random
    ) -> list[Scenario]:
        def parse(reply: str) -> list[Scenario] | None:
            parts = itertools.pairwise(replies.fields(reply, _LABELS))
            pairs = [
                (one_line(background), one_line(replies.first_line(goal)))
                for (first, background), (second, goal) in parts
                if first != second == "GOAL"
            ]
            return [
                Scenario(background=background, goal=goal, gold=gold, offered=offered)
                for background, goal in pairs[:PER_SUBSET]
                if background and goal and "<" not in (background[0], goal[0])
            ] or None

        held = material(rng)
        prompt = prompts.WRITE_SCENARIOS.format(
            tools="\n".join(str(tools[name]) for name in gold),
            material=prompts.MATERIAL.format(material=held) if held else "",
        )
        seed = rng.getrandbits(24)
        return await ask(teacher, prompt, parse, about="scenarios", seed=seed) or []

    return write
