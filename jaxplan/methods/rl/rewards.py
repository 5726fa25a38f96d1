"""What an episode is worth: the task's reward, less the price of its help."""

import asyncio
import collections
import dataclasses
import math
import statistics
from collections.abc import Callable, Hashable, Sequence

from jaxplan import Episode, Help, History, LanguageModel, Message, Sampling, Step
from jaxplan.core import replies, simulations, turns
from jaxplan.core.errors import ContextOverflowError, unknown
from jaxplan.core.help import BUILT_IN_KINDS
from jaxplan.core.progress import warn_once
from jaxplan.rollout.metrics import kinds_in

_SAMPLES = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reward:
    """Scores an episode for RL.

    score = reward - price * cost + variety * (share of calls that are new) + information * gain
    The calls are the requests for help of the `priced` kinds, and `cost` is the sum of theirs.
    """

    price: float = 0.0
    priced: Sequence[str] = BUILT_IN_KINDS
    variety: float = 0.0
    information: float = 0.0

    def calls(self, episode: Episode) -> list[tuple[Help, Step]]:
        steps = episode.steps
        return [(call, s) for kind in self.priced for s in steps for call in s.requests(kind)]

    def __call__(self, episode: Episode, gain: float = 0.0) -> float:
        """An episode with no call has repeated none, so variety alone never pays for a call."""
        calls = self.calls(episode)
        new = len({_identity(*call) for call in calls}) / len(calls) if calls else 1.0
        extras = self.variety * new + self.information * gain
        return episode.reward - self.price * sum(call.cost for call, _ in calls) + extras

    def by_step(self, episode: Episode) -> list[float]:
        """Each step pays for its own help, and the last gets the task's reward."""
        calls = ((c for kind in self.priced for c in s.requests(kind)) for s in episode.steps)
        rewards = [-self.price * sum(call.cost for call in own) for own in calls]
        return [*rewards[:-1], *(last + episode.reward for last in rewards[-1:])]

    def warn_of_unknown_kinds(self, episodes: Sequence[Episode]) -> None:
        """An agent may bring any kind of help, so a misspelt one shows only once it has played."""
        known = {*BUILT_IN_KINDS, *kinds_in(episodes)}
        for kind in sorted(set(self.priced) - known):
            warn_once(f"rl.priced: {unknown('kind of help', kind, known)} No episode asked for it.")


def _identity(request: Help, step: Step) -> Hashable:
    """What a request must share with an earlier one to repeat it."""
    if request.kind == "reflection":  # It is a part of the turn.
        return request.kind, step.text
    # A world model may answer the same plan from the same state in different ways.
    context = step.observation if request.kind == "simulation" else request.answer
    return request.kind, request.query, context


def advantages(rewards: Sequence[float]) -> list[float]:
    """Centres a group's rewards. Scaling them too would make a small price count like a win."""
    if min(rewards) == max(rewards):
        return [0.0] * len(rewards)
    mean = statistics.fmean(rewards)
    return [reward - mean for reward in rewards]


async def information_gain(
    model: LanguageModel,
    episode: Episode,
    parse_action: Callable[[str], str | None],
    sampling: Sampling,
) -> float:
    """How far help lowered the entropy of the agent's action, from -1 to 1, as a mean over steps.

    Each entropy is that of a few actions, sampled with the help or without.
    """
    stop = (*simulations.STOPS, turns.REFLECTION)

    async def entropy(history: History, opening: str) -> float:
        asked = [*history, Message("assistant", opening)]
        draws = (
            dataclasses.replace(sampling, temperature=1.0, stop=stop, seed=sampling.seed + n)
            for n in range(_SAMPLES)
        )
        rests = await asyncio.gather(*(model.generate(asked, draw) for draw in draws))
        texts = (replies.parse_turn(rest.text).text for rest in rests)
        counts = collections.Counter(map(parse_action, texts)).values()
        return -sum(n / _SAMPLES * math.log(n / _SAMPLES, _SAMPLES) for n in counts)

    gains = []
    for history, step in simulations.histories(episode):
        if (opening := _through_help(step.text)) or step.consultations:
            helped = [*history, *simulations.exchanged(step.consultations)]
            try:
                before = await entropy(history, turns.THOUGHT)
                gains.append(before - await entropy(helped, opening or turns.THOUGHT))
            except ContextOverflowError:  # The episode's own last turn filled the context.
                break
    return statistics.fmean(gains) if gains else 0.0


def _through_help(text: str) -> str:
    """A turn up to the end of its rule or reflection."""
    parts = (text.rpartition(close) for close in (turns.KNOWLEDGE_CLOSE, turns.REFLECTION_CLOSE))
    return max((head + close for head, close, _ in parts), key=len)
